// Plain C that is compiled both by cc and as OKL. Each CASE gets three small integers and fills r[0..8).

typedef struct { int key; float weight; short tags[2]; } Item;
typedef struct { int x, y; } Point;
struct Box { Point low, high; };
enum Colour { RED, GREEN = 5, BLUE };
static const int PRIMES[] = {2, 3, 5, 7, 11, 13, 17, 19};
static const int GRID[2][3] = {{1, 2}, {4, 5, 6}};
static const Item ITEMS[2] = {{1, 0.5f, {7, 8}}, {2, 1.5f}};

static int square(int v) { return v * v; }
static int next(int *state) { return ++*state; }
static int gcd(int a, int b) { while (b) { int t = a % b; a = b; b = t; } return a; }
static int sign(int v) { if (v < 0) return -1; else if (v > 0) return 1; return 0; }
static void swap(int *p, int *q) { int t = *p; *p = *q; *q = t; }
static Point mirrored(Point p) { int t = p.x; p.x = p.y; p.y = t; return p; }
static int *larger(int *p, int *q) { if (*p > *q) return p; return q; }
static int sum(const int values[], int count) { int s = 0; while (count--) s += *values++; return s; }
static int search(const int grid[][3], int wanted) {
  for (int row = 0; row < 2; ++row)
    for (int column = 0; column < 3; ++column)
      if (grid[row][column] == wanted) return row * 10 + column;
  return -1;
}
static void many_exits(int v, int *out) {
  int a = v + 1; if (a == 0) return; *out += 1;
  int b = a + 1; if (b == 0) return; *out += 1;
  int c = b + 1; if (c == 0) return; *out += 1;
  if (c == 5) { *out += 100; return; }
  for (int k = 0; k < 3; ++k) if (k + 6 == c) return;
  if (c == 9) return;
  *out += a + b + c;
}

CASE(integers_divide_towards_zero) {
  r[0] = a / 3; r[1] = a % 3; r[2] = b ? a / b : 0; r[3] = b ? a % b : 0; r[4] = -7 / 2 + -7 % 2 * 10; r[5] = a >> 1;
}
CASE(operands_take_the_usual_conversions) {
  unsigned u = a; unsigned char byte = a; signed char small = a * 50; short middle = a * 9000;
  r[0] = u > 5; r[1] = byte + 1; r[2] = small; r[3] = middle; r[4] = -1 < 1u; r[5] = u >> 28; r[6] = a < 2.5f;
  byte += 200; r[7] = byte;
}
CASE(constants_fold_as_they_would_run) {
  r[0] = 0xffffffffu + 2; r[1] = (char)200; r[2] = (int)-2.9; r[3] = 'a' + '\n' + 010; r[4] = 0.1f == 0.1L;
  r[5] = 1u << 31 >> 30; r[6] = 16777217 == (int)16777217.0f; r[7] = (1 ? -1 : 0u) > 0;
}
CASE(bools_are_zero_or_one) {
  bool p = a, q = b * 0.25f;
  r[0] = p + q; r[1] = !a + !!b; r[2] = (a < b) == (b < c); r[3] = ~p; p += 1; r[4] = p; r[5] = (a > 0) & (b > 0);
}
CASE(lazy_operands_run_only_when_needed) {
  int state = 0;
  r[0] = a > 0 && next(&state); r[1] = b > 0 || next(&state); r[2] = c > 0 ? next(&state) : state--;
  r[3] = a >= 0 && a < 8 && PRIMES[a] > 4; r[4] = a >= 0 && a < 8 ? PRIMES[a] : -1; r[5] = state;
  r[6] = a > 0 && gcd(a, 6) > 1;
}
CASE(assignments_and_steps_have_values) {
  int i = 0, v[3] = {0};
  v[i++] = a; v[i++] += b; r[0] = i; r[1] = --i; r[2] = r[3] = v[0] + v[1]; r[4] = (i += 2, i * c);
  v[0] = 0; r[5] = (v[v[0]] = 2); r[6] = v[0]--; r[7] = v[0];
}
CASE(continue_still_runs_the_step) {
  for (int i = 0, j = 9; i < j; ++i, j--) { if (i == a) continue; if (j == b) break; r[0] += i * j; }
  int k = 0;
  do { if (++k == c) continue; r[1] += k; } while (k < 4);
  while (k++ < 9) { if (k & 1) { if (k == a) continue; r[2]++; } r[3] += k; }
  for (int state = 0; next(&state) < a; next(&state)) r[4] += state;
  do { if (a > 0) break; r[5] = 1; } while (0);
}
CASE(switch_falls_through) {
  switch (a) {
    case 0: r[0] += 1;
    case 1: case 2: r[0] += 10; if (b > 0) break;
    default: r[0] += 100;
    case BLUE: r[0] += 1000; break;
    case -1: { int t = b; r[0] = t; }
  }
  for (int i = 0; i < 5; ++i) {
    switch ((i + a) & 3) { case 0: continue; case 1: break; case 2: for (;;) break; r[1]++; default: r[2]++; }
    r[3] += i;
  }
  switch (GREEN) { case RED: r[4] = 1; case GREEN: r[4] += 2; case BLUE: r[4] += 4; break; default: r[4] = 9; }
  switch (b) { int shared; case 1: shared = 4; r[5] = shared; break; case 2: shared = 5; r[5] = shared; }
}
CASE(helpers_return_early) {
  r[0] = sign(a); r[1] = search(GRID, a); many_exits(a, &r[2]); r[3] = gcd(square(a), 12); r[4] = square(sign(-3));
}
CASE(helpers_change_only_what_is_pointed_to) {
  swap(&a, &b); r[0] = a; r[1] = b; *larger(&a, &c) = 50; r[2] = a; r[3] = c; r[4] = sum(PRIMES + 1, 4);
  int state = b; r[5] = next(&state) + next(&state);
}
CASE(pointers_walk_and_swap) {
  int u[4] = {a, b, c, 1}, v[4], *from = u, *to = v;
  for (int turn = 0; turn < (c & 3); ++turn) {
    for (int i = 0; i < 4; ++i) to[i] = from[i] + from[(i + 1) & 3];
    int *t = from; from = to; to = t;
  }
  int *out = r;
  for (const int *p = from; p != from + 4; p++) *out++ = *p;
  r[4] = out - r; r[5] = from == u; r[6] = (a > 0 ? u : r)[1];
  while (*from < 20 && from < (c & 1 ? v : u) + 3) ++from;
  r[7] = *from;
}
CASE(pointers_keep_the_address_they_were_given) {
  int v[4] = {1, 2, 3, 4}, i = a & 1, *p = v + i, *rows[3] = {v, r + 4};
  i += 2; r[0] = *p; rows[2] = p; r[1] = rows[b & 2][1]; rows[c & 1][0] = 9; rows[0]++; r[2] = *rows[0] + v[0];
}
CASE(structs_are_copied_by_value) {
  Point p = {a, b}; struct Box box = {p, {c}};
  p = mirrored(p); box.high = (Point){box.high.y, box.high.x};
  Item items[3] = {ITEMS[a & 1], {b, 2.5f, {1, 2}}}, *item = items;
  item += c & 1; items[2] = *item; item->key++;
  r[0] = p.x - p.y; r[1] = box.low.x; r[2] = box.high.y; r[3] = items[2].key; r[4] = items[2].weight * 2;
  r[5] = item->tags[b & 1]; r[6] = item->key; r[7] = sizeof(Item) * 100 + sizeof items;
}
CASE(initialisers_fill_with_zero) {
  int big[100] = {a, b}, flat[2][2] = {a, b, c}, (*row)[2] = flat + 1;
  r[0] = sum(big, 100); r[1] = flat[1][0] + flat[1][1]; r[2] = (*row)[0]; r[3] = GRID[a & 1][2];
  r[4] = sizeof(PRIMES) / sizeof(*PRIMES);
}
CASE(inner_names_hide_outer_ones) {
  int half = a, vec = b;
  { int half = vec < 2; typedef int vec; vec t = half; r[0] = t; }
  for (int half = 0; half < 2; ++half) { int a = half; r[1] += a; }
  r[2] = half + a;
}
CASE(long_chains_keep_their_order) {
#define TEN(f) f(0) f(1) f(2) f(3) f(4) f(5) f(6) f(7) f(8) f(9)
#define TERM(k) - a * k + b
#define ARM(k) else if (next(&state) == a + k * c) r[1] = k + 1;
  int state = 0;
  r[0] = c TEN(TERM) TEN(TERM) TEN(TERM) TEN(TERM);
  if (a == -4) r[1] = -1; TEN(ARM) TEN(ARM) else r[1] = 99;
  r[2] = state;
}
struct Later;
typedef struct Later Early;
typedef int Count;
struct Later { Count Count;; Count other; };
static __inline __attribute__((always_inline, unused)) int (twice)(const int v[static 2]) { return 2 * v[1]; }
#define twice(v) 0
CASE(rarer_declarators) {
  Early (e) = {a, b};
  int (v)[6] __attribute__((unused)) = {a, b, c, 4, 5, 6};
  r[0] = e.Count - e.other; r[1] = (twice)(v) + twice(v); r[2] = ((int (*const)[3])v)[a & 1][1];
  switch (c) { case 1: r[3] = 1; __attribute__((fallthrough)); case 2: r[3] += 2; }
}
typedef struct { const int *from; int *to, step; } Copy;
static void run_copy(const Copy *copy, int count) { for (int k = 0; k < count; ++k) copy->to[k] = copy->from[k * copy->step]; }
static Copy reversed(Copy copy) { copy.from += 3 * copy.step; copy.step = -copy.step; return copy; }
static void advance(const int **p, int by) { *p += by; }
static int first_given(const int *const *list) { return list[0] ? *list[0] : list[1] != 0 ? *list[1] : -1; }
CASE(pointers_in_memory) {
  int low[4] = {a, b, c, 7}, high[4] = {10, 20, 30, 40}, out[4];
  Copy copies[2] = {{low, r, 1}, {high, out, 1}}, none = {0};
  copies[a & 1] = reversed(copies[a & 1]);
  if (b > 2) copies[0].from = copies[1].from, copies[0].step = copies[1].step;
  run_copy(copies, 4); run_copy(&copies[1], 4);
  const int *p = out, *list[2] = {c > 0 ? low : 0, b > 0 ? high + 1 : none.from};
  advance(&p, c & 3);
  r[4] = *p; r[5] = first_given(list); r[6] = !none.to + 2 * (copies[1].to == out);
  copies[1].to++; *copies[1].to++ = a; r[7] = out[1] + (int)(copies[1].to - out);
}
CASE(unions) {
  union { float f; int k; unsigned u; } bits = {1.5f};
  union { int pair[2]; struct { int low, high, spare; } named; } both = {{a, b}}, copy;
  bits.k += c << 21; r[0] = bits.f * 64; bits.f = -a; r[1] = bits.u >> 20;
  both.named.high += c; copy = both; r[2] = copy.pair[a & 1]; r[3] = sizeof both;
}
CASE(gotos) {
  int turns = 0;
  if (a < 0) goto negative;
again:
  for (int k = 0; k < 4; ++k) {
    if (k == b) goto next;
    if (k + turns == c) goto done;
    r[0] += k;
  next:
    if (k == a) continue;
    r[1] += 1;
  }
  switch (++turns) { case 1: case 2: goto again; }
negative:
  r[2] += 1;
  if (a == -2) { a = 0; goto again; }
  if (a == -3) return;
done:
  r[3] = turns;
}
