// Accessors for the toolbar's controls.

export function getElement(id) {
  return document.getElementById(id);
}

export function getActiveTool() {
  return document.querySelector("[name=tool]:checked").value;
}

export function getToolInput(tool) {
  return document.querySelector(`[name=tool][value=${tool}]`);
}

export function getCameraIndex() {
  return getElement("camera").selectedIndex;
}

export function showStatus(message, isError = false) {
  const status = getElement("status");
  status.textContent = message;
  status.className = isError ? "error" : "";
}
