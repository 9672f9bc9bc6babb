"""An offscreen OpenGL renderer, through ModernGL. On Linux it uses EGL, so it needs neither a display nor a GPU."""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cv2
import moderngl
import numpy as np
from scipy.spatial import cKDTree

from edge.errors import FewviewError
from edge.imaging.image_io import Size
from trainer.rendering.mesh_io import Mesh, Primitive
from trainer.rendering.randomization import Appearance
from trainer.rendering.viewpoints import Viewpoint

MSAA_SAMPLE_COUNT = 4
DEFAULT_KEY_LIGHT_DIRECTION = np.array([-0.5, -0.75, -0.43])  # In camera axes: left of, above and behind the camera.
MAX_TEXTURE_SIDE = 2048
# The clipping planes, as multiples of the distance from the camera to the origin.
NEAR_PLANE_FACTOR = 0.05
FAR_PLANE_FACTOR = 4
# Ambient occlusion. The kernel size and the depth scale are fractions of the view.
OCCLUSION_KERNEL_FRACTION = 0.025
OCCLUSION_DEPTH_FRACTION = 0.005
OCCLUSION_STRENGTH = 0.55
# A point cloud's point size is a multiple of the median distance from sampled points to their k-th nearest neighbor.
POINT_SIZE_FACTOR = 1.5
POINT_SAMPLE_COUNT = 500
POINT_NEIGHBOR_COUNT = 8

VERTEX_SHADER = """#version 330
uniform mat4 camera_from_mesh, clip_from_camera;
uniform float point_size;
in vec3 position, color;
in vec2 uv;
out vec3 view_position, vertex_color;
out vec2 texture_uv;
void main() {
    view_position = (camera_from_mesh * vec4(position, 1)).xyz;
    vertex_color = color;
    texture_uv = uv;
    gl_Position = clip_from_camera * vec4(view_position, 1);
    gl_PointSize = max(point_size / view_position.z, 1.5);
}"""
# Blinn-Phong shading. Normals come from screen-space derivatives, because CAD files often have incorrect normals or
# inconsistent winding. `light` holds the ambient, headlight, key light and specular intensities.
FRAGMENT_SHADER = """#version 330
uniform sampler2D color_texture;
uniform bool has_texture, is_lit;
uniform vec4 material, light;
uniform vec3 key_direction;
in vec3 view_position, vertex_color;
in vec2 texture_uv;
out vec4 fragment_color;
void main() {
    vec3 color = material.rgb * vertex_color;
    if (has_texture) color *= texture(color_texture, texture_uv).rgb;
    if (is_lit) {
        vec3 view_direction = normalize(-view_position);
        vec3 normal = normalize(cross(dFdx(view_position), dFdy(view_position)));
        normal = faceforward(normal, -view_direction, normal);
        color *= light.x + light.y * dot(normal, view_direction) + light.z * max(dot(normal, key_direction), 0);
        if (light.w > 0) color += light.w * pow(max(dot(normal, normalize(view_direction + key_direction)), 0), 30);
    }
    fragment_color = vec4(color, material.a);
}"""


@dataclass(frozen=True)
class _UploadedPrimitive:
    primitive: Primitive
    vertex_array: moderngl.VertexArray
    texture: moderngl.Texture | None
    point_size: float  # In mesh units; 0 for triangles.


class MeshRenderer:
    """Owns one OpenGL context, and renders the mesh that is bound with `bind_mesh`."""

    def __init__(self) -> None:
        settings: dict[str, Any] = {"backend": "egl"} if sys.platform == "linux" else {}
        try:
            self._context = moderngl.create_context(standalone=True, **settings)
        except Exception as error:  # noqa: BLE001 (ModernGL raises plain Exception)
            raise FewviewError(
                f"OpenGL is not available ({error}). On Debian or Ubuntu: apt install libegl1 libgl1 libgl1-mesa-dri"
            ) from None
        self._context.gc_mode = "auto"
        self._program: Any = self._context.program(vertex_shader=VERTEX_SHADER, fragment_shader=FRAGMENT_SHADER)
        self._get_framebuffers = functools.cache(self._create_framebuffers)
        self._uploaded_primitives: list[_UploadedPrimitive] = []

    @contextmanager
    def bind_mesh(self, mesh: Mesh) -> Iterator[None]:
        """Upload `mesh` for the calls to `render` inside the context."""
        self._uploaded_primitives = [self._upload_primitive(primitive) for primitive in mesh.primitives]
        try:
            yield
        finally:
            self._uploaded_primitives = []

    def render(
        self, viewpoint: Viewpoint, world_from_mesh: np.ndarray, ground_z: float, appearance: Appearance
    ) -> np.ndarray:
        """Return a (height, width, 4) uint8 image with premultiplied alpha.

        Args:
            world_from_mesh: A (4, 4) similarity transform.
            ground_z: The height of the plane that receives the shadow.
        """
        multisampled_framebuffer, resolved_framebuffer = self._get_framebuffers(viewpoint.size)
        multisampled_framebuffer.use()
        multisampled_framebuffer.clear()
        self._set_view_uniforms(viewpoint, appearance)
        focal_px = viewpoint.size[0] / viewpoint.frustum_width
        point_scale = focal_px * float(np.linalg.norm(world_from_mesh[:3, 0]))

        if appearance.shadow_opacity and appearance.key_light_direction is not None:
            shadow_from_world = _compute_shadow_matrix(appearance.key_light_direction, ground_z)
            camera_from_shadow = viewpoint.camera_from_world @ shadow_from_world @ world_from_mesh
            self._context.enable_only(moderngl.PROGRAM_POINT_SIZE)
            self._draw_primitives(camera_from_shadow, point_scale, appearance, is_shadow=True)
        self._context.enable_only(moderngl.PROGRAM_POINT_SIZE | moderngl.DEPTH_TEST)
        self._draw_primitives(viewpoint.camera_from_world @ world_from_mesh, point_scale, appearance, is_shadow=False)

        self._context.copy_framebuffer(resolved_framebuffer, multisampled_framebuffer)
        image = np.frombuffer(resolved_framebuffer.read(components=4), np.uint8).reshape(*viewpoint.size[::-1], 4)
        depths = np.frombuffer(resolved_framebuffer.read(components=1, attachment=-1, dtype="f4"), np.float32)
        image = _apply_ambient_occlusion(image, depths.reshape(image.shape[:2]), viewpoint)
        if viewpoint.distortion_map is None:
            return image
        return cv2.remap(image, viewpoint.distortion_map, None, cv2.INTER_LINEAR)

    def _set_view_uniforms(self, viewpoint: Viewpoint, appearance: Appearance) -> None:
        self._program["clip_from_camera"].write(_pack_matrix(_compute_projection_matrix(viewpoint)))
        self._program["light"] = (
            appearance.ambient_intensity,
            appearance.headlight_intensity,
            appearance.key_light_intensity,
            appearance.specular_intensity,
        )
        if appearance.key_light_direction is None:
            key_direction = DEFAULT_KEY_LIGHT_DIRECTION
        else:
            key_direction = viewpoint.camera_from_world[:3, :3] @ appearance.key_light_direction
        self._program["key_direction"] = tuple(key_direction)

    def _draw_primitives(
        self, camera_from_mesh: np.ndarray, point_scale: float, appearance: Appearance, is_shadow: bool
    ) -> None:
        self._program["camera_from_mesh"].write(_pack_matrix(camera_from_mesh))
        for uploaded in self._uploaded_primitives:
            is_point_cloud = uploaded.primitive.faces is None
            color = appearance.material_color if uploaded.primitive.colors is None else (1, 1, 1)
            self._program["material"] = (0, 0, 0, appearance.shadow_opacity) if is_shadow else (*color, 1)
            self._program["is_lit"] = not is_point_cloud and not is_shadow
            self._program["has_texture"] = uploaded.texture is not None
            self._program["point_size"] = uploaded.point_size * point_scale
            if uploaded.texture is not None:
                uploaded.texture.use()
            uploaded.vertex_array.render(moderngl.POINTS if is_point_cloud else moderngl.TRIANGLES)

    def _upload_primitive(self, primitive: Primitive) -> _UploadedPrimitive:
        vertex_data = np.ones((len(primitive.vertices), 8), np.float32)
        vertex_data[:, :3] = primitive.vertices
        if primitive.colors is not None:
            vertex_data[:, 3:6] = primitive.colors
        if primitive.uv is not None:
            vertex_data[:, 6:] = primitive.uv
        if primitive.faces is None:
            index_buffer = None
            point_size = _estimate_point_size(primitive.vertices)
        else:
            index_buffer = self._context.buffer(primitive.faces.astype(np.uint32).tobytes())
            point_size = 0
        attributes = [(self._context.buffer(vertex_data.tobytes()), "3f 3f 2f", "position", "color", "uv")]
        texture = None if primitive.texture is None else self._upload_texture(primitive.texture)
        vertex_array = self._context.vertex_array(self._program, attributes, index_buffer)
        return _UploadedPrimitive(primitive, vertex_array, texture, point_size)

    def _upload_texture(self, image: np.ndarray) -> moderngl.Texture:
        height, width = np.minimum(image.shape[:2], MAX_TEXTURE_SIDE).tolist()
        texels = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
        texture = self._context.texture((width, height), 3, texels.tobytes())
        texture.build_mipmaps()
        return texture

    def _create_framebuffers(self, size: Size) -> tuple[Any, Any]:
        """Return a multisampled framebuffer, and the single-sample one that it is resolved to."""
        context = self._context
        sample_count = min(MSAA_SAMPLE_COUNT, context.max_samples)
        multisampled_framebuffer = context.framebuffer(
            [context.renderbuffer(size, samples=sample_count)], context.depth_renderbuffer(size, samples=sample_count)
        )
        resolved_framebuffer = context.framebuffer([context.renderbuffer(size)], context.depth_renderbuffer(size))
        return multisampled_framebuffer, resolved_framebuffer


def _apply_ambient_occlusion(image: np.ndarray, depths: np.ndarray, viewpoint: Viewpoint) -> np.ndarray:
    """Darken the pixels that lie behind their neighborhood, by unsharp masking of the depth buffer.

    Without this, a step between parallel faces would be invisible. Depth buffer values are linear across a plane,
    so planes are unaffected.
    """
    kernel_side = 2 * round(OCCLUSION_KERNEL_FRACTION * max(viewpoint.size) / 2) + 1
    kernel_size = (kernel_side, kernel_side)
    foreground_mask = (depths < 1).astype(np.float32)
    reversed_depths = 1 - depths
    blurred_depths = cv2.blur(cv2.blur(reversed_depths, kernel_size), kernel_size)
    blurred_mask = cv2.blur(cv2.blur(foreground_mask, kernel_size), kernel_size)
    depth_scale = NEAR_PLANE_FACTOR * OCCLUSION_DEPTH_FRACTION * viewpoint.frustum_width
    occlusion = np.maximum(blurred_depths - reversed_depths * blurred_mask, 0) * foreground_mask
    gain = (255 - 255 * OCCLUSION_STRENGTH * occlusion / (occlusion + np.float32(depth_scale))).astype(np.uint8)
    return cv2.multiply(image, cv2.merge([gain, gain, gain, np.full_like(gain, 255)]), scale=1 / 255)


def _estimate_point_size(points: np.ndarray) -> float:
    """Return the point size at which a scanned surface is rendered without holes."""
    stride = len(points) // POINT_SAMPLE_COUNT + 1
    distances, _ = cKDTree(points).query(points[::stride], k=[min(POINT_NEIGHBOR_COUNT, len(points))])
    return POINT_SIZE_FACTOR * float(np.median(distances))


def _compute_projection_matrix(viewpoint: Viewpoint) -> np.ndarray:
    """Return `clip_from_camera`. It keeps y down: OpenGL reads the bottom row first, so the image needs no flip."""
    left, top, right, bottom = viewpoint.frustum
    near = NEAR_PLANE_FACTOR * viewpoint.distance
    far = FAR_PLANE_FACTOR * viewpoint.distance
    return np.array(
        [
            [2 / (right - left), 0, (left + right) / (left - right), 0],
            [0, 2 / (bottom - top), (top + bottom) / (top - bottom), 0],
            [0, 0, (far + near) / (far - near), 2 * far * near / (near - far)],
            [0, 0, 1, 0],
        ]
    )


def _compute_shadow_matrix(light_direction: np.ndarray, ground_z: float) -> np.ndarray:
    """Return the (4, 4) planar projection along `light_direction` onto the plane z = `ground_z`."""
    return np.eye(4) - np.outer([*light_direction / light_direction[2], 0], [0, 0, 1, -ground_z])


def _pack_matrix(matrix: np.ndarray) -> bytes:
    return matrix.astype(np.float32).tobytes(order="F")
