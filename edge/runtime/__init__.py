"""Assembles cameras, engines, selection loops and outputs into a live run or a replay."""
