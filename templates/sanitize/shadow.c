// Shadow memory for a kernel whose iterations run one after another. `kb_sites` and `kb_arrays` are the
// kernel's own, and follow this. No header is read, since its names could be the kernel's.
//
// A clock ticks at each iteration. So an earlier access was by another iteration of an open loop if its time
// lies between the start of that loop and the start of its present iteration.

enum { KB_READ, KB_WRITE, KB_UPDATE };
enum { KB_STRAY, KB_MISALIGNED, KB_UNSET, KB_RACE, KB_NO_BARRIER };
enum { KB_ORDERED = -2, KB_UNFENCED = -1, KB_ALL_THREADS = -1 };
enum { KB_MAX_FINDINGS = 256, KB_MAX_LEVELS = 8, KB_MAX_STRAYS = 1 << 16 };

typedef unsigned long long kb_u64;

// One access in the source.
typedef struct {
  int array, lanes, alignment;
  int by_leader;   // Where several threads run its statement as one, only the first makes it.
  int is_settled;  // Its race is known to be harmless.
  int operation;   // Of an update that lowering made atomic; 0 for one that the source did.
} kb_site;

typedef struct {
  kb_u64 time, value;
  unsigned barriers, site;
  int thread;
} kb_access;

// Two accesses of each kind: the oldest that no later one is ordered after, and the latest beside it.
// Whatever would race with a forgotten access races with one of these.
typedef struct {
  kb_access kept[3][2];
} kb_cell;

typedef struct {
  long long count;
  int element_bytes, is_shared;
  kb_cell *cells;  // Only for memory that is written, and seen by several iterations.
  kb_u64 born;     // Earlier accesses were to another launch's or group's array.
} kb_array;

typedef struct {
  long long kind, site, earlier_site, loop, element, count;
} kb_finding;

typedef struct {
  kb_u64 start, iteration_start;
  unsigned barriers_before, barriers_after;
  int loop, thread_before, were_several;
} kb_level;

extern const kb_site kb_sites[];
extern kb_array kb_arrays[];
kb_finding kb_findings[KB_MAX_FINDINGS];
int kb_finding_count;

static kb_level kb_levels[KB_MAX_LEVELS];
static int kb_depth, kb_thread, kb_are_several, kb_strays;
static unsigned kb_barriers;
static kb_u64 kb_now, kb_launched;
static void *kb_way_out[5];

static void kb_found(int kind, int site, int earlier_site, int loop, long long element) {
  for (const kb_finding *old = kb_findings; old < kb_findings + kb_finding_count; ++old)
    if (old->kind == kind && old->site == site && old->earlier_site == earlier_site) return;
  const long long count = kb_arrays[kb_sites[site].array].count;
  if (kb_finding_count < KB_MAX_FINDINGS)
    kb_findings[kb_finding_count++] = (kb_finding){kind, site, earlier_site, loop, element, count};
}

void kb_bind(int number, long long count, int is_written) {
  kb_array *array = &kb_arrays[number];
  __builtin_free(array->cells);
  array->count = count;
  array->cells = is_written ? __builtin_calloc(count, sizeof(kb_cell)) : 0;
}

static void kb_declare(int number) {
  kb_array *array = &kb_arrays[number];
  if (!array->cells) kb_bind(number, array->count, 1);
  array->born = ++kb_now;
}

static int kb_enter(int loop) {
  ++kb_now;
  kb_levels[kb_depth++] = (kb_level){kb_now, kb_now, kb_barriers, kb_barriers, loop, kb_thread, kb_are_several};
  return 0;
}

// Threads pass their barriers together, so each iteration counts them from the start of its loop.
static int kb_iterate(int thread_offset, int are_several) {
  kb_level *level = &kb_levels[kb_depth - 1];
  if (kb_barriers > level->barriers_after) level->barriers_after = kb_barriers;
  kb_barriers = level->barriers_before;
  kb_thread = level->thread_before + thread_offset;
  kb_are_several = are_several;
  level->iteration_start = ++kb_now;
  return 0;
}

static int kb_leave(void) {
  kb_iterate(0, kb_levels[kb_depth - 1].were_several);
  kb_barriers = kb_levels[--kb_depth].barriers_after;
  return 0;
}

static int kb_barrier(void) {
  ++kb_now, ++kb_barriers;
  return 0;
}

static void kb_launch(int loop) {
  kb_depth = kb_thread = kb_barriers = kb_strays = 0;
  kb_enter(loop);
  kb_launched = kb_now;
}

static int kb_has_happened(const kb_array *array, const kb_access *access) {
  return access->time >= (array->is_shared ? array->born : kb_launched);
}

// The loop whose iterations the two accesses are in, or else whether threads are sure to keep their order.
static int kb_between(const kb_array *array, const kb_access *earlier, const kb_access *now) {
  if (!kb_has_happened(array, earlier)) return KB_ORDERED;
  for (const kb_level *level = kb_levels; level < kb_levels + kb_depth; ++level)
    if (level->start <= earlier->time && earlier->time < level->iteration_start) return level->loop;
  const int is_one_thread = earlier->thread == now->thread && now->thread != KB_ALL_THREADS;
  return is_one_thread || earlier->barriers < now->barriers ? KB_ORDERED : KB_UNFENCED;
}

// Whether the accesses give the same in either order.
static int kb_commute(int earlier_kind, const kb_access *earlier, int kind, const kb_access *now) {
  const kb_site *a = &kb_sites[earlier->site], *b = &kb_sites[now->site];
  if (kind == KB_READ) return earlier_kind == KB_READ;
  if (kind == KB_UPDATE)
    return earlier_kind == KB_UPDATE && (a->operation == b->operation || !a->operation || !b->operation);
  if (earlier_kind == KB_UPDATE) return 0;
  return earlier->value == now->value || (earlier_kind == KB_WRITE && a->is_settled && b->is_settled);
}

static void kb_touch(int kind, int site, long long element, const char *value) {
  const kb_array *array = &kb_arrays[kb_sites[site].array];
  kb_access(*kept)[2] = array->cells[element].kept;
  const int thread = kb_are_several && !kb_sites[site].by_leader ? KB_ALL_THREADS : kb_thread;
  kb_access now = {kb_now, 0, kb_barriers, site, thread};
  __builtin_memcpy(&now.value, value, array->element_bytes);
  if (array->is_shared && kind != KB_WRITE && !kb_has_happened(array, kept[KB_WRITE]))
    kb_found(KB_UNSET, site, site, 0, element);
  if (kind == KB_READ && kb_sites[site].is_settled) return;
  const int is_second_later = kept[KB_WRITE][1].time > kept[KB_WRITE][0].time;
  for (int other = kind == KB_READ ? KB_WRITE : KB_READ; other <= KB_UPDATE; ++other)
    for (int slot = 0; slot < 2; ++slot) {
      // A read meets only the last store. Any other either stored the same or has been reported.
      if (kind == KB_READ && other == KB_WRITE && slot != is_second_later) continue;
      const kb_access *earlier = &kept[other][slot];
      const int loop = kb_between(array, earlier, &now);
      if (loop != KB_ORDERED && !kb_commute(other, earlier, kind, &now))
        kb_found(loop == KB_UNFENCED ? KB_NO_BARRIER : KB_RACE, site, earlier->site, loop, element);
    }
  kept[kind][kb_between(array, kept[kind], &now) != KB_ORDERED] = now;
}

// Where the access is made. A stray one gets zeros, and so many end the launch, which they may keep going.
__attribute__((noinline))
static void *kb_at(int kind, int site, const void *start, long long index, const void *value) {
  static kb_u64 nowhere[16];
  const kb_site *about = &kb_sites[site];
  const kb_array *array = &kb_arrays[about->array];
  if (index < 0 || index > array->count - about->lanes) {
    kb_found(KB_STRAY, site, site, 0, index < 0 || index > array->count ? index : array->count);
    if (++kb_strays > KB_MAX_STRAYS) __builtin_longjmp(kb_way_out, 1);
    return __builtin_memset(nowhere, 0, sizeof nowhere);
  }
  if (index & (about->alignment - 1)) kb_found(KB_MISALIGNED, site, site, 0, index);
  char *place = (char *)start + index * array->element_bytes;
  for (int lane = 0; array->cells && lane < about->lanes; ++lane)
    kb_touch(kind, site, index + lane, (value ? (const char *)value : place) + lane * array->element_bytes);
  return value ? __builtin_memcpy(place, value, about->lanes * array->element_bytes) : place;
}
