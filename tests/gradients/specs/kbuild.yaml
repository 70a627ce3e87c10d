defaults:
  dtypes: [f32]
  views: false
  workloads: [{rows: 8, cols: 16}]
