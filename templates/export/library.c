/* ---- A bundle's kernels, and the devices that they have met. Nothing here is ever freed once a call can see it. ----
 */

typedef struct {
  const char *name;
  const void *data;
  size_t bytes;
} kb_binary;

/* A backend keeps more of its own after this. */
typedef struct {
  char fingerprint[KB_NAME_BYTES], name[KB_NAME_BYTES];
  int parallelism;
  kb_shape limits;
  int64_t max_axis_threads;
} kb_device;

typedef struct kb_streams kb_streams;
typedef struct {
  const char *name;
  kb_backend core;
  int (*open)(void *stream, kb_device **);
  int (*preference)(const kb_device *, const char *arch); /* Below 0 where the arch must not run. */
  int (*load_module)(kb_device *, const kb_binary *, void **module);
  int (*find_entry)(kb_device *, void *module, kb_entry *, void **handle);
  int (*measure)(const void *handle, int64_t *bytes); /* Only where arrays are handles, and not addresses. */
  int (*transfer)(void *stream, uint64_t array, void *host, size_t bytes, int is_write); /* It waits. */
  const kb_streams *streams; /* Only where there are graphs. */
} kb_driver;

typedef struct kb_module {
  const kb_device *device;
  const char *name;
  void *handle;
  struct kb_module *next;
} kb_module;
typedef struct {
  int case_place;
  const char *backend;
  kb_binary table;
} kb_site_table;
typedef struct kb_library kb_library;

typedef struct kb_open_site {
  kb_site core;
  const kb_case *own;
  const kb_driver *driver;
  kb_device *device;
  kb_library *library;
  struct kb_open_site *next;
} kb_open_site;

typedef struct {
  uint64_t interface;
  kb_kernel core;
  int table_count;
  const kb_site_table *tables;
  kb_open_site *sites;
} kb_listed_kernel;

struct kb_library {
  kb_block *memory;
  int kernel_count;
  kb_listed_kernel *kernels;
  int (*find_binary)(kb_library *, kb_binary *); /* By its name. */
  kb_binary archive;
  kb_module *modules;
  const kb_library *replaced;
};

static pthread_mutex_t kb_lock = PTHREAD_MUTEX_INITIALIZER;
static kb_library *kb_library_in_use;
static __thread struct { const char *variant, *match; } kb_latest;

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
__attribute__((constructor)) static void kb_watch_forks(void) {
  pthread_atfork(kb_before_fork, kb_after_fork, kb_after_fork);
}

/* Gives whether the library has the function. */
static int kb_find_function(void *library, const char *symbol, void *function) {
  void *const address = dlsym(library, symbol);
  memcpy(function, &address, sizeof address);
  return address != NULL;
}

/* As a manifest spells it. */
static void kb_make_file_safe(char *text) {
  for (; *text; ++text)
    if (!(*text >= '0' && *text <= '9') && !((*text | 32) >= 'a' && (*text | 32) <= 'z')) *text = '-';
}

static kb_binary kb_read_table(kb_reader *reader) {
  kb_binary table = {"", NULL, 0};
  table.bytes = (size_t)kb_read_index(reader, INT32_MAX);
  table.data = kb_read_bytes(reader, table.bytes);
  return table;
}

static void kb_free_library(kb_library *library) {
  int i;
  for (i = 0; library->kernels && i < library->kernel_count; ++i) kb_free_blocks(library->kernels[i].core.memory);
  kb_free_blocks(library->memory);
  library->memory = NULL, library->kernels = NULL;
}

/* What runtime/library_tables.py writes. */
static int kb_read_library(const kb_binary *table, kb_library *library) {
  kb_reader own = kb_start_reading(table->data, table->bytes, &library->memory), *const reader = &own;
  const int version = kb_read_within(reader, 1, INT32_MAX);
  int i, j;
  if (version > KB_TABLES_VERSION)
    return kb_fail(KB_UNAVAILABLE,
                   "its tables have version %d, and this program reads up to %d; export it again with a newer kbuild",
                   version, KB_TABLES_VERSION);
  library->kernel_count = kb_read_count(reader, INT32_MAX);
  library->kernels = kb_new(reader, library->kernel_count, sizeof *library->kernels);
  KB_EACH(i, library->kernel_count) {
    kb_listed_kernel *const kernel = &library->kernels[i];
    kb_site_table *tables;
    kb_binary of_kernel;
    kernel->interface = kb_read_bits(reader, 8);
    of_kernel = kb_read_table(reader);
    kb_expect(reader, !reader->is_bad && !kb_read_kernel(of_kernel.data, of_kernel.bytes, &kernel->core));
    kernel->table_count = kb_read_count(reader, INT32_MAX);
    kernel->tables = tables = kb_new(reader, kernel->table_count, sizeof *tables);
    KB_EACH(j, kernel->table_count) {
      tables[j].case_place = kb_read_index(reader, kernel->core.case_count);
      tables[j].backend = kb_read_text(reader);
      tables[j].table = kb_read_table(reader);
    }
  }
  kb_expect(reader, reader->at == reader->end);
  if (reader->is_bad) kb_free_library(library);
  return kb_finish_reading(reader);
}

/* With the lock held, or for a variant that has been loaded. */
static kb_module *kb_module_of(const kb_call *call) {
  const kb_open_site *const site = (const kb_open_site *)call->site;
  kb_module *module = __atomic_load_n(&site->library->modules, __ATOMIC_ACQUIRE);
  while (module && (module->device != site->device || strcmp(module->name, call->variant->binary)))
    module = module->next;
  return module;
}

static int kb_load_with_lock(kb_call *call, kb_entry *entry) {
  const kb_open_site *const site = (const kb_open_site *)call->site;
  kb_module *module = kb_module_of(call);
  void *handle = NULL;
  if (entry->handle) return KB_OK;
  if (!module) {
    kb_binary binary = {call->variant->binary, NULL, 0};
    KB_TRY(site->library->find_binary(site->library, &binary));
    KB_TRY(site->driver->load_module(site->device, &binary, &handle));
    if (!(module = malloc(sizeof *module))) return kb_fail(KB_DEVICE_ERROR, "out of memory");
    module->device = site->device, module->name = binary.name, module->handle = handle,
    module->next = site->library->modules;
    __atomic_store_n(&site->library->modules, module, __ATOMIC_RELEASE);
  }
  entry->max_threads = INT64_MAX;
  KB_TRY(site->driver->find_entry(site->device, module->handle, entry, &handle));
  __atomic_store_n(&entry->handle, handle, __ATOMIC_RELEASE);
  return KB_OK;
}

static int kb_load(kb_call *call, kb_entry *entry) {
  int status;
  pthread_mutex_lock(&kb_lock);
  status = kb_load_with_lock(call, entry);
  pthread_mutex_unlock(&kb_lock);
  return status;
}

KB_INLINE kb_device *kb_device_of(const kb_run *run) { return run->context; }

static kb_open_site *kb_known_site(kb_listed_kernel *kernel, const kb_case *own, const kb_device *device) {
  kb_open_site *site = __atomic_load_n(&kernel->sites, __ATOMIC_ACQUIRE);
  while (site && (site->own != own || site->device != device)) site = site->next;
  return site;
}

/* With the lock held. */
static int kb_add_site(kb_listed_kernel *kernel, const kb_open_site *wanted) {
  const kb_hardware hardware = {wanted->device->fingerprint, wanted->device->name, wanted->device->parallelism};
  const kb_site_table *table = kernel->tables;
  kb_open_site *site;
  int i;
  while (table < kernel->tables + kernel->table_count &&
         (&kernel->core.cases[table->case_place] != wanted->own || strcmp(table->backend, wanted->driver->name)))
    ++table;
  if (table == kernel->tables + kernel->table_count)
    return kb_fail(KB_UNAVAILABLE, "it was not built for %s", wanted->driver->name);
  if (!(site = malloc(sizeof *site))) return kb_fail(KB_DEVICE_ERROR, "out of memory");
  *site = *wanted;
  if (kb_read_site(table->table.data, table->table.bytes, &kernel->core, &site->core))
    return free(site), KB_UNAVAILABLE;
  for (i = 0; i < site->core.variant_count; ++i) {
    const char *const colon = strchr(site->core.variants[i].target, ':');
    site->core.variants[i].preference = site->driver->preference(site->device, colon ? colon + 1 : "");
  }
  site->core.backend = &site->driver->core, site->core.takes_handles = site->driver->measure != NULL;
  site->core.limits = site->device->limits, site->core.max_axis_threads = site->device->max_axis_threads;
  kb_identify(&site->core, &hardware);
  site->next = kernel->sites;
  __atomic_store_n(&kernel->sites, site, __ATOMIC_RELEASE);
  return KB_OK;
}

static int kb_find_site(kb_library *library, kb_listed_kernel *kernel, const kb_case *own, const kb_driver *driver,
                        void *stream, kb_open_site **site) {
  kb_device *device;
  int status = KB_OK;
  KB_TRY(driver->open(stream, &device));
  if ((*site = kb_known_site(kernel, own, device))) return KB_OK;
  pthread_mutex_lock(&kb_lock);
  if (!kb_known_site(kernel, own, device)) {
    kb_open_site wanted;
    memset(&wanted, 0, sizeof wanted);
    wanted.own = own, wanted.driver = driver, wanted.device = device, wanted.library = library;
    status = kb_add_site(kernel, &wanted);
  }
  pthread_mutex_unlock(&kb_lock);
  *site = kb_known_site(kernel, own, device);
  return status;
}

static int kb_explain_mismatch(const kb_open_site *site) {
  kb_phrase targets = {""};
  int i;
  for (i = 0; i < site->core.variant_count; ++i) kb_list(&targets, " ", site->core.variants[i].target);
  return kb_fail(KB_UNAVAILABLE, "no variant can run on this %s (%s); it was built for %s", site->device->name,
                 site->device->fingerprint, targets.text);
}
