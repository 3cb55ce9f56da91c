"""NVIDIA cards shared through Volcano's vGPU plugin."""
