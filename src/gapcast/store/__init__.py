"""Run folders: an explicit schema in JSON and safetensors, written so that a crash damages nothing."""
