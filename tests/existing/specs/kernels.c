typedef struct { unsigned x, y, z; } Shape;
static float taps[4];

void filter(const void *x, const T *bias, T *y, int stride, float scale, const Shape shape, float gain) {
  for (unsigned r = 0; r < shape.y; ++r)
    for (unsigned c = 0; c < shape.x; ++c) {
      const T *row = (const T *)x + r * stride;
      float sum = row[c] * taps[1] + (c ? row[c - 1] * taps[0] : 0) + (c + 1 < shape.x ? row[c + 1] * taps[2] : 0);
      y[r * stride + c] = sum * scale * shape.z + (bias ? bias[c] : 0);
    }
}

struct Item {
  unsigned char flag;
  struct { _Alignas(16) float x; float y, z, w; } colour;
  short small;
  struct { _Alignas(8) int x; int y; } place;
};

void describe(double *y, struct Item it) {
  y[0] = it.flag, y[1] = it.colour.x, y[2] = it.colour.y, y[3] = it.colour.z, y[4] = it.colour.w;
  y[5] = it.small, y[6] = it.place.x, y[7] = it.place.y;
}

void add_up(const T *x, T *y, int n, int chunk, int threads) {
  for (int i = 0; i < n; ++i) y[i / chunk] = x[i] + (i % chunk ? y[i / chunk] : 0);
}

struct Span { const double *data; long long count; };

void last(struct Span span, double *y) { *y = span.data ? span.data[span.count - 1] : -1; }
