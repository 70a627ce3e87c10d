/* ---- Records ---- */

#define KB_UNUSED __attribute__((unused))
#define KB_INLINE static inline KB_UNUSED
#define KB_PRINTF(text) __attribute__((format(printf, text, text + 1), noinline, cold, unused))
#define KB_TRY(call)                 \
  do {                               \
    const int kb_status = (call);    \
    if (kb_status) return kb_status; \
  } while (0)

/* KB_INTERRUPTED is for a binding whose own language has an exception on its way. */
enum { KB_OK, KB_BAD_ARGUMENT, KB_UNAVAILABLE, KB_DEVICE_ERROR, KB_INTERRUPTED };
enum { KB_NAME_BYTES = 256, KB_MESSAGE_BYTES = 2048, KB_MAX_RANK = 64, KB_NONE = -1 };
/* The most parts that a view's leading axes may have, when those that lie evenly in memory count as one. */
enum { KB_MAX_LEVELS = 6 };

/* A number, in two registers. KB_LARGE is a u64 that no i64 holds. */
enum { KB_UNKNOWN, KB_WHOLE, KB_LARGE, KB_REAL };
typedef struct {
  int64_t bits;
  int kind;
} kb_value;

/* `kind` is f, s, u or b. `overflow` and `nan` are a narrow float's bits, and `beyond` is what rounding past
 * `largest` gives. Other types have no `mantissa_bits`. */
typedef struct {
  const char *name;
  int kind, bytes, mantissa_bits, min_exponent, overflow, nan;
  double largest, beyond;
} kb_dtype;

typedef struct kb_node {
  int op, count;
  kb_value literal;
  int value;
  const char *name;
  const kb_dtype *dtype;
  const struct kb_node *operands;
} kb_node;
typedef struct {
  const char *text;
  kb_node root;
} kb_expression;
typedef struct {
  int count;
  const int *items;
} kb_indices;

/* What the tables say of a kernel. */

typedef struct {
  kb_expression length;
  kb_indices values;
} kb_axis;
enum { KB_NO_LEADING_AXES, KB_ANY_LEADING_AXES, KB_EXTRA_LEADING_AXES };

typedef struct {
  const char *name, *spelled_shape;
  int is_input, is_output, is_strided, leading_axes;
  int presence;      /* The value that says whether an optional array is given. */
  int group, twin;   /* The first array with the same first axis, and the first with the same shape. */
  int strides;       /* The first of the values that hold its strides, one an axis. */
  int periods, steps; /* If its first axis may have several parts, the first of the values that describe them. */
  int rank;
  const kb_axis *axes;
} kb_parameter;

/* One choice of dtypes and specialisation. */
typedef struct {
  const kb_dtype **types, **arrays, **scalars;
  const kb_value *specialize;
} kb_case;

typedef struct kb_block {
  struct kb_block *next;
  size_t used, room, unused;
} kb_block;

/* A call's values are its sizes, its specialisation, its scalars, and then those that the core works out. */
typedef struct {
  kb_block *memory;
  const char *name;
  int size_count, specialize_count, scalar_count, value_count, type_count, array_count, case_count;
  const char **value_names, **type_names;
  const int *size_kinds;
  int in_place, takes_views;
  int levels, reach; /* Values that describe a call's views as a whole. */
  const kb_parameter *arrays;
  const kb_case *cases;
} kb_kernel;
enum { KB_LENGTH, KB_ROW_COUNT, KB_STRIDE };

/* What the tables say of the variants of one case on one backend. */

enum { KB_LET, KB_REQUIRE, KB_SCRATCH, KB_FILL, KB_COPY, KB_LAUNCH, KB_IF, KB_WHILE, KB_STEPS };
enum { KB_LAUNCH_EXPRESSIONS = 7 }; /* The grid, the group, and the bytes of shared memory. */
typedef struct {
  int count;
  const struct kb_step *items;
} kb_steps;
typedef struct kb_step {
  int op, index;    /* The value, the array or the entry point. */
  const char *text; /* The message, or the symbol. */
  const kb_dtype *dtype;
  uint64_t element;
  const kb_expression *expressions;
  kb_steps then, otherwise;
} kb_step;

/* `index` is of a value, or with no `dtype` of an array. Scratch arrays come after the caller's. */
typedef struct {
  const char *name;
  const kb_dtype *dtype;
  int index;
} kb_param;
typedef struct {
  const char *name;
  void *handle;
  int64_t max_threads, static_shared_bytes;
} kb_entry;

typedef struct {
  int given_values, value_count, given_arrays, array_count, param_count, entry_count;
  const kb_param *params;
  kb_entry *entries;
  kb_steps steps;
} kb_plan;

typedef struct {
  const char *name, *target, *binary;
  int is_for_views, has_cost;
  int64_t shared_bytes;
  kb_expression cost;
  const int *alignments;
  kb_plan plan;
  int preference; /* Below 0 if it must not run on the site's device. */
  int failed_to_load;
} kb_variant;

typedef struct {
  const char *fingerprint, *name;
  int parallelism;
} kb_hardware;
typedef struct {
  const double *log_sizes;
  kb_indices best_first;
} kb_workload;

/* The order of the variants on one tuned hardware. The last has no fingerprint, and is for any other. */
typedef struct {
  kb_hardware hardware;
  int workload_count;
  const kb_workload *workloads;
  kb_indices passed, unchecked;
} kb_ranking;

typedef struct {
  int64_t grid[3], group[3], shared_bytes;
} kb_shape;
typedef struct kb_call kb_call;
typedef struct kb_run kb_run;
/* One step of a plan, with its numbers worked out. A launch has a word for each parameter after it. */
typedef struct {
  const kb_step *step;
  kb_shape shape;
  int64_t count;
} kb_action;

/* Each of these returns a status, and gives its reason through `kb_fail` or `kb_refuse`. */
typedef struct {
  int (*load)(kb_call *, kb_entry *); /* Sets the handle last. With no `load`, the core checks no limits. */
  int (*accept)(kb_call *);           /* Optional: the last word on a variant that would take the call. */
  int (*allocate)(kb_run *, int64_t bytes, uint64_t *address);
  void (*release)(kb_run *, uint64_t address);
  int (*fill)(kb_run *, uint64_t address, uint64_t element, int element_bytes, int64_t count);
  int (*copy)(kb_run *, const char *symbol, uint64_t address, int64_t bytes);
  int (*launch)(kb_run *, const kb_entry *, const kb_shape *, uint64_t *params);
} kb_backend;

/* One case on one device. After it is opened, only its variants' entries and `failed_to_load` change. */
typedef struct {
  kb_block *memory;
  int variant_count, ranking_count;
  kb_variant *variants;
  const kb_ranking *rankings, *ranking;
  const char *match;
  const kb_backend *backend;
  kb_shape limits;
  int64_t max_axis_threads;
  int is_staged;     /* Arrays are copied for the device, so any alignment and any strides will do. */
  int takes_handles; /* A kernel is given an array's `owner`, and not its address. */
} kb_site;

/* A call. */

enum {
  KB_ABSENT, /* An optional array that was left out, or an output that is still to be made. */
  KB_SHAPED,
  KB_FLAT, /* A buffer, of which only the `capacity` is known. */
  KB_BARE  /* A pointer. */
};

typedef struct {
  int form, is_writable, rank;
  const char *dtype; /* NULL if it has none. */
  uint64_t address;
  const void *owner; /* Addresses of different owners have nothing to do with each other. */
  int64_t capacity;  /* The bytes that a buffer holds. 0 for any other array. */
  /* The core sets these, and the shape and strides of an array that came with none. */
  int is_present, is_view;
  int64_t bytes, lowest, highest; /* Of its elements, and how far from `address` its first and last byte lie. */
  int64_t shape[KB_MAX_RANK], strides[KB_MAX_RANK];
} kb_array;

struct kb_call {
  const kb_kernel *kernel;
  kb_array *arrays;
  kb_value *values;
  const char **types; /* The dtypes that the caller states. */
  void *context;      /* The binding's own. */
  /* What `kb_find_case`, `kb_find_shapes`, `kb_check_memory` and `kb_select` find, in that order. */
  const kb_case *own;
  kb_site *site;
  kb_variant *variant;
  const char *match;
  int has_views;
  int explains, refusals; /* Refusals are put into words only once it is known that no variant takes the call. */
  char *actions;
  size_t action_bytes, action_room;
  int launch_count, fill_count;
  int64_t *scratch_bytes;
  int scratch_room, is_in_room;
};

struct kb_run {
  const kb_call *call;
  void *stream, *context;
  const uint64_t *scratch; /* If it was allocated ahead. */
};
