/* Mutates a bundle and its tables, reads them, and selects with what was read. It launches nothing.
 * Usage: fuzz_tables BUNDLE TABLES ROUNDS SCRATCH_FILE */
#define KB_MAX_LOOP_TURNS 100
#include "k.c"

static uint64_t state = 88172645463325252u;
static uint64_t draw(uint64_t below) { return state ^= state << 13, state ^= state >> 7, state ^= state << 17, state % below; }

static int64_t any_number(void) {
  static const int64_t edges[] = {0, 1, -1, 2, 3, 8, 16, 24, 63, 64, 255, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, (int64_t)1 << 40};
  return edges[draw(draw(4) ? 8 : 16)];
}

/* The copy is just as long as it says, so that a read past its end is seen. */
static kb_binary mutated(const kb_binary *from, size_t step) {
  kb_binary copy = {"", NULL, draw(16) ? from->bytes : draw(from->bytes)};
  char *const data = memcpy(malloc(copy.bytes + !copy.bytes), from->data, copy.bytes);
  for (int turns = draw(4); turns > 0 && copy.bytes > 8; --turns) {
    int32_t word;
    char *const at = data + draw(copy.bytes / step - 4) * step;
    memcpy(&word, at, 4);
    word = draw(2) ? (int32_t)((uint32_t)word + draw(5) - 2) : (int32_t)any_number();
    memcpy(at, &word, 4);
  }
  return copy.data = data, copy;
}

static int load(kb_call *call, kb_entry *entry) { return entry->max_threads = 1024, entry->handle = entry, KB_OK; }
static const kb_backend nothing = {load};
static long selected, read_whole;

static void try_call(const kb_kernel *kernel, kb_site *site, const kb_case *own) {
  kb_call *const call = kb_begin(kernel, NULL, NULL);
  const int64_t length = any_number();
  int status;
  for (int i = 0; i < kernel->array_count; ++i) {
    kb_array *const array = &call->arrays[i];
    array->form = draw(8) ? KB_SHAPED : draw(KB_BARE + 1), array->is_writable = 1, array->dtype = own->arrays[i]->name;
    array->address = draw(8) ? (uint64_t)(i + 1) << 32 : (uint64_t)any_number();
    array->capacity = array->form == KB_FLAT ? draw(1000) : 0;
    array->rank = array->form != KB_SHAPED ? 0 : draw(4) ? kernel->arrays[i].rank : (int)draw(5);
    for (int at = 0; at < array->rank; ++at) array->shape[at] = draw(8) ? length : any_number();
    kb_set_dense_strides(array);
    for (int at = 0; at < array->rank; ++at) array->strides[at] = draw(6) ? array->strides[at] : any_number();
  }
  for (int i = 0; i < kernel->size_count + kernel->specialize_count; ++i)
    if (!draw(6)) call->values[i] = kb_int(any_number());
  status = kb_find_case(call) || kb_find_shapes(call) || kb_check_memory(call);
  for (int i = 0; !status && i < kernel->scalar_count; ++i) status = kb_set_scalar(call, i, kb_int(draw(9)));
  selected += !status && !kb_select(call, site);
  kb_end(call);
}

static void try_tables(const kb_binary *tables) {
  const kb_hardware hardware = {"a", "b", 1};
  kb_library library = {0};
  if (kb_read_library(tables, &library)) return;
  ++read_whole;
  for (kb_listed_kernel *kernel = library.kernels; kernel < library.kernels + library.kernel_count; ++kernel)
    for (const kb_site_table *table = kernel->tables; table < kernel->tables + kernel->table_count; ++table) {
      kb_site site = {.backend = &nothing, .limits = {{1 << 30, 99, 99}, {1024, 99, 99}, 1 << 16}, .max_axis_threads = INT64_MAX, .is_staged = !draw(9)};
      if (kb_read_site(table->table.data, table->table.bytes, &kernel->core, &site)) continue;
      kb_identify(&site, &hardware);
      for (int turn = 0; turn < 4; ++turn) try_call(&kernel->core, &site, &kernel->core.cases[table->case_place]);
      kb_free_blocks(site.memory);
    }
  kb_free_library(&library);
}

int main(int count, char **words) {
  kb_binary bundle, tables;
  long loaded = 0;
  if (kb_read_file(words[1], &bundle) || kb_read_file(words[2], &tables)) return 2;
  for (long round = 0; round < atol(words[3]); ++round) {
    kb_binary copy = mutated(&tables, 4);
    try_tables(&copy);
    free((void *)copy.data);
    if (round % 16) continue;
    /* All that describes the members lies at the end. */
    const size_t kept = draw(2) ? bundle.bytes - 1500 : 0;
    const kb_binary end = {"", (const char *)bundle.data + kept, bundle.bytes - kept};
    FILE *const file = fopen(words[4], "wb");
    copy = mutated(&end, 1);
    fwrite(bundle.data, 1, kept, file), fwrite(copy.data, 1, copy.bytes, file), fclose(file);
    loaded += !k_load_bundle(words[4]);
    free((void *)copy.data);
  }
  printf("%ld %ld %ld\n", read_whole, selected, loaded);
  free((void *)bundle.data), free((void *)tables.data);
}
