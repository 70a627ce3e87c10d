targets: [cuda, wgpu, cpu]
