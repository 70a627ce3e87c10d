# Settings for every spec in this folder. Without `targets`, kbuild builds for each toolchain it finds.
targets: [cuda, wgpu, cpu]
