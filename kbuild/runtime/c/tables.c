/* ---- Reading the tables that runtime/tables.py writes. Whatever their bytes, what is read is safe to use. ---- */

/* These keep the arrays that the core puts on the stack small. */
enum { KB_MAX_ITEMS = 1 << 13, KB_MAX_CHOICES = 1 << 15, KB_MAX_DEPTH = 500, KB_BLOCK_BYTES = 8192 };
/* A table's numbers are 32-bit words. After a fault, every read gives 0. */
typedef struct {
  const unsigned char *at, *end;
  kb_block **memory;
  int is_bad, depth, dtype_count, value_count;
  const kb_dtype *dtypes;
  const char **names;
} kb_reader;

static void kb_free_blocks(kb_block *block) {
  while (block) {
    kb_block *const next = block->next;
    free(block);
    block = next;
  }
}

static void kb_expect(kb_reader *reader, int holds) { reader->is_bad |= !holds; }

/* Zeroed room for one item more than asked, so that index 0 is always there. NULL only with a fault. */
static void *kb_new(kb_reader *reader, int count, size_t size) {
  const size_t bytes = (((size_t)count + 1) * size + 15) & ~(size_t)15;
  kb_block *block = *reader->memory;
  if (!block || block->room - block->used < bytes) {
    const size_t room = bytes > KB_BLOCK_BYTES ? bytes : KB_BLOCK_BYTES;
    kb_expect(reader, (block = calloc(1, sizeof *block + room)) != NULL);
    if (!block) return NULL;
    block->room = room, block->next = *reader->memory;
    *reader->memory = block;
  }
  block->used += bytes;
  return (char *)(block + 1) + block->used - bytes;
}
#define KB_EACH(i, count) for (i = 0; i < (count) && !reader->is_bad; ++i)

static const unsigned char *kb_read_bytes(kb_reader *reader, size_t bytes) {
  kb_expect(reader, bytes <= (size_t)(reader->end - reader->at));
  return reader->is_bad ? NULL : (reader->at += bytes) - bytes;
}

static uint64_t kb_read_bits(kb_reader *reader, size_t bytes) {
  const unsigned char *const start = kb_read_bytes(reader, bytes);
  uint64_t bits = 0;
  if (start) memcpy(&bits, start, bytes);
  return bits;
}

static int kb_read_within(kb_reader *reader, int least, int most) {
  const int32_t word = (int32_t)kb_read_bits(reader, 4);
  kb_expect(reader, word >= least && word <= most);
  return reader->is_bad ? 0 : word;
}

static int kb_read_index(kb_reader *reader, int count) { return kb_read_within(reader, 0, count - 1); }
static int kb_read_flag(kb_reader *reader) { return kb_read_index(reader, 2); }

/* Each item takes a word at least, which bounds what a table can make us allocate. */
static int kb_read_count(kb_reader *reader, int most) {
  const int count = kb_read_within(reader, 0, most);
  kb_expect(reader, count <= (reader->end - reader->at) / 4);
  return reader->is_bad ? 0 : count;
}

static double kb_read_double(kb_reader *reader) {
  const kb_value value = {(int64_t)kb_read_bits(reader, 8), KB_REAL};
  return kb_double(value);
}

static const char *kb_read_text(kb_reader *reader) {
  const size_t bytes = 4 * (size_t)kb_read_within(reader, 1, INT32_MAX);
  const unsigned char *const text = kb_read_bytes(reader, bytes);
  kb_expect(reader, text && !text[bytes - 1]);
  return reader->is_bad ? "" : (const char *)text;
}

static kb_value kb_read_literal(kb_reader *reader) {
  kb_value value;
  value.kind = kb_read_within(reader, KB_WHOLE, KB_REAL);
  value.bits = (int64_t)kb_read_bits(reader, 8);
  return value;
}

static kb_indices kb_read_indices(kb_reader *reader, int of) {
  const int count = kb_read_count(reader, KB_MAX_CHOICES);
  int *const items = kb_new(reader, count, sizeof *items), i;
  const kb_indices indices = {count, items};
  KB_EACH(i, count) items[i] = kb_read_index(reader, of);
  return indices;
}

/* Gives `first`, and then as many more as the table has. */
static const char **kb_read_names(kb_reader *reader, const char **first, int *count) {
  const int known = *count, total = *count += kb_read_count(reader, KB_MAX_ITEMS - known);
  const char **const names = kb_new(reader, total, sizeof *names);
  int i;
  KB_EACH(i, total) names[i] = i < known ? first[i] : kb_read_text(reader);
  return names;
}

static void kb_read_dtypes(kb_reader *reader) {
  const int count = reader->dtype_count = kb_read_count(reader, KB_MAX_ITEMS);
  kb_dtype *const dtypes = kb_new(reader, count, sizeof *dtypes);
  int i;
  KB_EACH(i, count) {
    kb_dtype *const dtype = &dtypes[i];
    dtype->name = kb_read_text(reader);
    dtype->kind = kb_read_index(reader, 'z');
    dtype->bytes = 1 << kb_read_index(reader, 4);
    if (!(dtype->mantissa_bits = kb_read_index(reader, 16))) continue;
    dtype->min_exponent = kb_read_within(reader, -1000, 0);
    dtype->overflow = kb_read_index(reader, 1 << 16);
    dtype->nan = kb_read_index(reader, 1 << 16);
    dtype->largest = kb_read_double(reader);
    dtype->beyond = kb_read_double(reader);
  }
  reader->dtypes = dtypes;
}

static const kb_dtype *kb_read_dtype(kb_reader *reader) {
  const int index = kb_read_index(reader, reader->dtype_count);
  return reader->is_bad ? NULL : &reader->dtypes[index];
}

static void kb_read_node(kb_reader *reader, kb_node *node) {
  kb_node *operands;
  int i;
  kb_expect(reader, ++reader->depth < KB_MAX_DEPTH);
  node->op = kb_read_index(reader, KB_OPERATIONS);
  if (node->op == KB_LITERAL) node->literal = kb_read_literal(reader);
  if (node->op == KB_CAST) node->dtype = kb_read_dtype(reader);
  if (node->op == KB_NAME) node->value = kb_read_index(reader, reader->value_count);
  if (node->op == KB_NAME && !reader->is_bad) node->name = reader->names[node->value];
  if ((node->count = kb_operand_count(node->op))) {
    node->operands = operands = kb_new(reader, node->count - 1, sizeof *operands);
    KB_EACH(i, node->count) kb_read_node(reader, &operands[i]);
  }
  --reader->depth;
}

static void kb_read_expression(kb_reader *reader, kb_expression *expression) {
  expression->text = kb_read_text(reader);
  kb_read_node(reader, &expression->root);
}

/* The first of so many values, or KB_NONE. */
static int kb_read_values(kb_reader *reader, int count) {
  return kb_read_within(reader, KB_NONE, count <= reader->value_count ? reader->value_count - count : KB_NONE);
}

static void kb_read_parameter(kb_reader *reader, kb_parameter *array, int place) {
  kb_axis *axes;
  int i;
  array->name = kb_read_text(reader);
  array->spelled_shape = kb_read_text(reader);
  array->is_input = kb_read_flag(reader);
  array->is_output = kb_read_flag(reader);
  array->is_strided = kb_read_flag(reader);
  array->leading_axes = kb_read_index(reader, KB_EXTRA_LEADING_AXES + 1);
  array->rank = kb_read_count(reader, KB_MAX_RANK);
  array->presence = kb_read_values(reader, 1);
  array->group = kb_read_index(reader, place + 1);
  array->twin = kb_read_index(reader, place + 1);
  array->strides = kb_read_values(reader, array->rank);
  array->periods = kb_read_values(reader, KB_MAX_LEVELS - 1);
  array->steps = kb_read_values(reader, KB_MAX_LEVELS - 1);
  kb_expect(reader, array->rank || (!array->leading_axes && array->periods == KB_NONE));
  kb_expect(reader, (array->periods == KB_NONE) == (array->steps == KB_NONE));
  kb_expect(reader, array->strides != KB_NONE || !(array->is_strided || array->steps != KB_NONE));
  array->axes = axes = kb_new(reader, array->rank, sizeof *axes);
  KB_EACH(i, array->rank) {
    kb_read_expression(reader, &axes[i].length);
    axes[i].values = kb_read_indices(reader, reader->value_count);
  }
}

static const kb_dtype **kb_read_dtype_list(kb_reader *reader, int count) {
  const kb_dtype **const dtypes = kb_new(reader, count, sizeof *dtypes);
  int i;
  KB_EACH(i, count) dtypes[i] = kb_read_dtype(reader);
  return dtypes;
}

static void kb_read_case(kb_reader *reader, const kb_kernel *kernel, kb_case *own) {
  kb_value *const specialize = kb_new(reader, kernel->specialize_count, sizeof *specialize);
  int i;
  own->types = kb_read_dtype_list(reader, kernel->type_count);
  own->arrays = kb_read_dtype_list(reader, kernel->array_count);
  own->scalars = kb_read_dtype_list(reader, kernel->scalar_count);
  KB_EACH(i, kernel->specialize_count) specialize[i] = kb_read_literal(reader);
  own->specialize = specialize;
}

static kb_reader kb_start_reading(const void *table, size_t bytes, kb_block **memory) {
  kb_reader reader = {0};
  reader.at = table, reader.end = reader.at + bytes, reader.memory = memory;
  return reader;
}

static int kb_finish_reading(kb_reader *reader) {
  if (!reader->is_bad && reader->at == reader->end) return KB_OK;
  kb_free_blocks(*reader->memory);
  *reader->memory = NULL;
  return kb_fail(KB_UNAVAILABLE, "its tables are damaged, or too large for the memory");
}

/* What is read points into the table, which must outlive it. `kernel` starts as zeros. */
static int kb_read_kernel(const void *table, size_t bytes, kb_kernel *kernel) {
  kb_reader own = kb_start_reading(table, bytes, &kernel->memory), *const reader = &own;
  kb_parameter *arrays;
  kb_case *cases;
  int *kinds, i;
  kernel->name = kb_read_text(reader);
  kb_read_dtypes(reader);
  kernel->type_names = kb_read_names(reader, NULL, &kernel->type_count);
  reader->names = kernel->value_names = kb_read_names(reader, NULL, &kernel->value_count);
  reader->value_count = kernel->value_count;
  kernel->size_count = kb_read_within(reader, 0, kernel->value_count);
  kernel->specialize_count = kb_read_within(reader, 0, kernel->value_count - kernel->size_count);
  kernel->scalar_count = kb_read_within(reader, 0, kernel->value_count - kernel->size_count - kernel->specialize_count);
  kernel->size_kinds = kinds = kb_new(reader, kernel->size_count, sizeof *kinds);
  KB_EACH(i, kernel->size_count) kinds[i] = kb_read_index(reader, KB_STRIDE + 1);
  kernel->in_place = kb_read_flag(reader);
  kernel->takes_views = kb_read_flag(reader);
  kernel->levels = kb_read_values(reader, 1);
  kernel->reach = kb_read_values(reader, 1);
  kernel->array_count = kb_read_count(reader, KB_MAX_ITEMS);
  kernel->arrays = arrays = kb_new(reader, kernel->array_count, sizeof *arrays);
  KB_EACH(i, kernel->array_count) kb_read_parameter(reader, &arrays[i], i);
  kernel->case_count = kb_read_within(reader, 1, KB_MAX_CHOICES);
  kernel->cases = cases = kb_new(reader, kernel->case_count, sizeof *cases);
  KB_EACH(i, kernel->case_count) kb_read_case(reader, kernel, &cases[i]);
  return kb_finish_reading(reader);
}

static kb_steps kb_read_steps(kb_reader *reader, const kb_plan *plan) {
  const int count = kb_read_count(reader, INT32_MAX);
  kb_step *const items = kb_new(reader, count, sizeof *items);
  const kb_steps steps = {count, items};
  int i, j;
  kb_expect(reader, ++reader->depth < KB_MAX_DEPTH);
  KB_EACH(i, count) {
    kb_step *const step = &items[i];
    const int op = step->op = kb_read_index(reader, KB_STEPS), length = op == KB_LAUNCH ? KB_LAUNCH_EXPRESSIONS : 1;
    kb_expression *const expressions = kb_new(reader, length - 1, sizeof *expressions);
    KB_EACH(j, length) kb_read_expression(reader, &expressions[j]);
    step->expressions = expressions;
    if (op == KB_LET) step->index = kb_read_index(reader, plan->value_count);
    if (op == KB_LAUNCH) step->index = kb_read_index(reader, plan->entry_count);
    if (op >= KB_SCRATCH && op <= KB_COPY) {
      step->index = kb_read_within(reader, op == KB_SCRATCH ? plan->given_arrays : 0, plan->array_count - 1);
      step->dtype = kb_read_dtype(reader);
    }
    if (op == KB_FILL) step->element = kb_read_bits(reader, 8);
    if (op == KB_REQUIRE || op == KB_COPY) step->text = kb_read_text(reader);
    if (op >= KB_IF) step->then = kb_read_steps(reader, plan);
    if (op == KB_IF) step->otherwise = kb_read_steps(reader, plan);
  }
  --reader->depth;
  return steps;
}

/* The plan sees the first so many of the kernel's values, and then has names of its own. */
static void kb_read_plan(kb_reader *reader, const kb_kernel *kernel, kb_plan *plan) {
  kb_param *params;
  int i;
  plan->value_count = plan->given_values = kb_read_within(reader, 0, kernel->value_count);
  reader->names = kb_read_names(reader, kernel->value_names, &plan->value_count);
  reader->value_count = plan->value_count;
  plan->given_arrays = kernel->array_count;
  plan->array_count = kb_read_within(reader, kernel->array_count, KB_MAX_ITEMS);
  plan->entry_count = kb_read_count(reader, KB_MAX_ITEMS);
  plan->entries = kb_new(reader, plan->entry_count, sizeof *plan->entries);
  KB_EACH(i, plan->entry_count) plan->entries[i].name = kb_read_text(reader);
  plan->param_count = kb_read_count(reader, KB_MAX_ITEMS);
  plan->params = params = kb_new(reader, plan->param_count, sizeof *params);
  KB_EACH(i, plan->param_count) {
    params[i].dtype = kb_read_flag(reader) ? kb_read_dtype(reader) : NULL;
    params[i].index = kb_read_index(reader, params[i].dtype ? plan->value_count : plan->array_count);
    params[i].name = params[i].dtype && !reader->is_bad ? reader->names[params[i].index] : "";
  }
  plan->steps = kb_read_steps(reader, plan);
}

static void kb_read_variant(kb_reader *reader, const kb_kernel *kernel, kb_variant *variant) {
  int *const alignments = kb_new(reader, kernel->array_count, sizeof *alignments), i;
  variant->name = kb_read_text(reader);
  variant->target = kb_read_text(reader);
  variant->binary = kb_read_text(reader);
  variant->is_for_views = kb_read_flag(reader);
  variant->shared_bytes = kb_read_index(reader, INT32_MAX);
  KB_EACH(i, kernel->array_count) alignments[i] = 1 << kb_read_index(reader, 31);
  variant->alignments = alignments;
  reader->names = kernel->value_names, reader->value_count = kernel->value_count;
  if ((variant->has_cost = kb_read_flag(reader))) kb_read_expression(reader, &variant->cost);
  kb_read_plan(reader, kernel, &variant->plan);
}

static double kb_log_size(double size, int kind);

static void kb_read_ranking(kb_reader *reader, const kb_kernel *kernel, kb_ranking *ranking, int variant_count) {
  kb_workload *workloads;
  int i, j;
  ranking->hardware.fingerprint = kb_read_text(reader);
  ranking->hardware.name = kb_read_text(reader);
  ranking->hardware.parallelism = kb_read_index(reader, INT32_MAX);
  ranking->workload_count = kb_read_count(reader, KB_MAX_ITEMS);
  ranking->workloads = workloads = kb_new(reader, ranking->workload_count, sizeof *workloads);
  KB_EACH(i, ranking->workload_count) {
    double *const sizes = kb_new(reader, kernel->size_count, sizeof *sizes);
    KB_EACH(j, kernel->size_count) sizes[j] = kb_log_size(kb_read_double(reader), kernel->size_kinds[j]);
    workloads[i].log_sizes = sizes;
    workloads[i].best_first = kb_read_indices(reader, variant_count);
  }
  ranking->passed = kb_read_indices(reader, variant_count);
  ranking->unchecked = kb_read_indices(reader, variant_count);
}

/* `site` starts as zeros. The binding then sets its device's part, and calls `kb_identify`. */
static int kb_read_site(const void *table, size_t bytes, const kb_kernel *kernel, kb_site *site) {
  kb_reader own = kb_start_reading(table, bytes, &site->memory), *const reader = &own;
  kb_ranking *rankings;
  int i;
  kb_read_dtypes(reader);
  site->variant_count = kb_read_count(reader, KB_MAX_CHOICES);
  site->variants = kb_new(reader, site->variant_count, sizeof *site->variants);
  KB_EACH(i, site->variant_count) kb_read_variant(reader, kernel, &site->variants[i]);
  site->ranking_count = kb_read_count(reader, KB_MAX_ITEMS);
  kb_expect(reader, site->ranking_count > 0);
  site->rankings = rankings = kb_new(reader, site->ranking_count, sizeof *rankings);
  KB_EACH(i, site->ranking_count) kb_read_ranking(reader, kernel, &rankings[i], site->variant_count);
  return kb_finish_reading(reader);
}
