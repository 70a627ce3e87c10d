/* ---- Records ---- */

#define KB_UNUSED __attribute__((unused))
/* A plan is a few dozen of these on known kinds of number. Inlined, they fold to plain integer arithmetic. */
#ifdef __OPTIMIZE__
#define KB_INLINE static inline __attribute__((always_inline, unused))
#else
#define KB_INLINE static KB_UNUSED
#endif
#define KB_PRINTF(text) __attribute__((format(printf, text, text + 1), noinline, unused))
#define KB_TRY(call) do { const int kb_status = (call); if (kb_status) return kb_status; } while (0)
#define KB_CHECK(text) do { if (run->fault) return kb_refuse(run, "%s %s", text, run->fault); } while (0)

enum { KB_OK, KB_BAD_ARGUMENT, KB_UNAVAILABLE, KB_DEVICE_ERROR };
enum { KB_NAME_BYTES = 256, KB_MESSAGE_BYTES = 1024 };

/* Wide enough for every i64 and every u64 that a caller may pass. */
__extension__ typedef __int128 kb_wide;
typedef struct { kb_wide whole; double real; int is_real; } kb_value;

typedef struct kb_run kb_run;
typedef struct { const void *data; size_t bytes; } kb_binary;
typedef struct { const char *name; int binary; } kb_entry;
typedef struct { int backend; const char *arch, *name; } kb_target;
typedef struct { const char *fingerprint, *name; int parallelism; } kb_hardware;
typedef struct { const char *name; int is_written; } kb_array;
typedef struct { int64_t grid[3], group[3], shared_bytes; } kb_shape;

typedef struct {
  const char *name;
  int (*plan)(kb_run *);
  kb_value (*cost)(kb_run *);
  int target, first_entry;
  int64_t shared_bytes;
  const int *alignments;
  int param_count;
  const int *param_bytes;
} kb_variant;

typedef struct { const double *sizes; int count; const int *best_first; } kb_workload;

/* The order of a case's variants on one tuned hardware, or with `hardware` -1 on any other. */
typedef struct {
  int backend, hardware;
  int untimed_count, passed_count;
  const int *untimed;
  int workload_count;
  const kb_workload *workloads;
} kb_ranking;

typedef struct {
  const double *specialize;
  int variant_count;
  const kb_variant *variants;
  int ranking_count;
  const kb_ranking *rankings;
} kb_case;

/* A call's values are its sizes, then its specialisation, then its scalars. */
typedef struct {
  const char *name;
  int (*measure)(kb_run *);
  const char *counts_rows; /* for each size */
  int in_place, size_count, specialize_count;
  const char *const *value_names;
  int array_count;
  const kb_array *arrays;
  int case_count;
  const kb_case *cases;
} kb_function;

typedef struct { void *handle; int64_t max_threads, static_shared_bytes; } kb_loaded;

/* An open device. After it is published only `modules` and `loaded` change, under `kb_lock`. */
typedef struct {
  char fingerprint[KB_NAME_BYTES], name[KB_NAME_BYTES];
  int parallelism;
  kb_shape limits;
  int preference[KB_TARGETS];          /* Below 0 where the target must not run. */
  int64_t remoteness[KB_HARDWARE + 1]; /* 0 for this very hardware, below 0 for another fingerprint. */
  void *modules[KB_BINARIES];
  kb_loaded loaded[KB_ENTRIES];
} kb_device;

/* Each of these returns a status, and gives its reason through `kb_fail`. */
typedef struct {
  int (*open)(kb_run *); /* Sets `run->device`. */
  int (*load)(kb_run *, const kb_entry *, kb_loaded *);
  int (*allocate)(kb_run *, int64_t bytes, uint64_t *address);
  void (*release)(kb_run *, uint64_t address);
  int (*fill)(kb_run *, uint64_t address, uint64_t element, int element_bytes, int64_t count);
  int (*launch)(kb_run *); /* Runs `run->entry` with `run->shape` and `run->params`. */
  int (*copy)(kb_run *, const char *symbol, uint64_t address, int64_t bytes); /* To a variable of the variant. */
} kb_backend;

/* A plan runs once for each phase that it needs, so every check comes before the first launch. */
typedef enum { KB_CHECKING, KB_FILLING, KB_LAUNCHING } kb_phase;

struct kb_run {
  const kb_function *function;
  const kb_backend *backend;
  int backend_index;
  kb_device *device;
  void *stream;
  const kb_value *values;
  const kb_variant *variant;
  const char *match;
  kb_phase phase;
  int explains;      /* Refusals are put into words only once it is known that no variant takes the call. */
  const char *fault; /* Why an expression had no value. */
  int array_count, fills, launches, turns, will_launch;
  uint64_t arrays[KB_MAX_ARRAYS];
  int64_t bytes[KB_MAX_ARRAYS];
  kb_value last;
  int64_t count;
  kb_shape next, shape;
  int entry;
  uint64_t params[KB_MAX_PARAMS]; /* Each in the low bytes of its word. */
};

static pthread_mutex_t kb_lock = PTHREAD_MUTEX_INITIALIZER;
static __thread struct { const char *variant, *match; char error[KB_MESSAGE_BYTES]; } kb_latest;

/* A fork copies one thread. So no other may hold the lock then, and GNU OpenMP must end this one's team, which the
 * child would wait for. The next parallel region starts another. LLVM's OpenMP sees to that itself. */
static void kb_before_fork(void) {
  enum { KB_OMP_PAUSE_SOFT = 1 };
  void *const openmp = dlopen("libgomp.so.1", RTLD_LAZY | RTLD_NOLOAD);
  void *const address = openmp ? dlsym(openmp, "omp_pause_resource_all") : NULL;
  int (*pause_all)(int);
  memcpy(&pause_all, &address, sizeof pause_all);
  if (address) pause_all(KB_OMP_PAUSE_SOFT);
  if (openmp) dlclose(openmp);
  pthread_mutex_lock(&kb_lock);
}
static void kb_after_fork(void) { pthread_mutex_unlock(&kb_lock); }
__attribute__((constructor)) static void kb_watch_forks(void) { pthread_atfork(kb_before_fork, kb_after_fork, kb_after_fork); }

KB_PRINTF(1) static void kb_say(const char *format, ...) {
  const size_t used = strlen(kb_latest.error);
  va_list rest;
  va_start(rest, format);
  vsnprintf(kb_latest.error + used, sizeof kb_latest.error - used, format, rest);
  va_end(rest);
}

/* Adds a reason to the call's message, unless it is there already. */
static void kb_add_reason(const kb_run *run, const char *format, va_list rest) {
  char reason[KB_MESSAGE_BYTES];
  vsnprintf(reason, sizeof reason, format, rest);
  if (!kb_latest.error[0]) kb_say("%s: %s", run->function->name, reason);
  else if (!strstr(kb_latest.error, reason)) kb_say("; %s", reason);
}

KB_PRINTF(3) static int kb_fail(const kb_run *run, int status, const char *format, ...) {
  va_list rest;
  va_start(rest, format);
  kb_add_reason(run, format, rest);
  va_end(rest);
  return status;
}

/* This variant cannot take the call. Another may. */
KB_PRINTF(2) static int kb_refuse(const kb_run *run, const char *format, ...) {
  va_list rest;
  va_start(rest, format);
  if (run->explains) kb_add_reason(run, format, rest);
  va_end(rest);
  return KB_BAD_ARGUMENT;
}
