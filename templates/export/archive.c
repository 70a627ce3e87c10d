/* ---- A bundle's file, which is a ZIP archive. zlib is opened when one is first loaded. ---- */

enum {
  KB_ZIP_END_BYTES = 22,
  KB_ZIP_ENTRY_BYTES = 46,
  KB_ZIP_HEADER_BYTES = 30,
  KB_ZIP_DEFLATED = 8,
  KB_ZLIB_FINISH = 4,
  KB_ZLIB_STREAM_END = 1,
  KB_ZLIB_RAW_WINDOW_BITS = -15,
  KB_ZLIB_MOST_GROWTH = 1032
};
/* zlib's z_stream. */
typedef struct {
  const void *next_in;
  unsigned avail_in;
  unsigned long total_in;
  void *next_out;
  unsigned avail_out;
  unsigned long total_out;
  void *message, *state, *allocate, *release, *opaque;
  int data_type;
  unsigned long adler, reserved;
} kb_zlib_stream;
static struct {
  int (*start)(kb_zlib_stream *, int, const char *, int);
  int (*inflate)(kb_zlib_stream *, int);
  int (*end)(kb_zlib_stream *);
  unsigned long (*crc32)(unsigned long, const void *, unsigned);
} kb_zlib;

/* With the lock held. */
static int kb_open_zlib(void) {
#ifdef __APPLE__
  const char *const name = "libz.1.dylib";
#else
  const char *const name = "libz.so.1";
#endif
  void *const library = kb_zlib.crc32 ? NULL : dlopen(name, RTLD_NOW | RTLD_LOCAL);
  if (kb_zlib.crc32 ||
      (library && kb_find_function(library, "inflateInit2_", &kb_zlib.start) &&
       kb_find_function(library, "inflate", &kb_zlib.inflate) &&
       kb_find_function(library, "inflateEnd", &kb_zlib.end) && kb_find_function(library, "crc32", &kb_zlib.crc32)))
    return KB_OK;
  return kb_fail(KB_UNAVAILABLE, "reading a bundle needs zlib (%s)", name);
}

/* 0 past the end. */
static size_t kb_zip_number(const kb_binary *archive, size_t at, size_t bytes) {
  size_t number = 0;
  if (at + bytes <= archive->bytes) memcpy(&number, (const char *)archive->data + at, bytes);
  return number;
}

/* Where the central directory describes the member after `entry`, or after 0 the first. It is 0 at the end. */
static size_t kb_zip_next(const kb_binary *archive, size_t entry) {
  size_t at = archive->bytes < KB_ZIP_END_BYTES ? 0 : archive->bytes - KB_ZIP_END_BYTES;
  if (entry) {
    at = entry + KB_ZIP_ENTRY_BYTES + kb_zip_number(archive, entry + 28, 2) + kb_zip_number(archive, entry + 30, 2) +
         kb_zip_number(archive, entry + 32, 2);
  } else {
    while (at && kb_zip_number(archive, at, 4) != 0x06054b50) --at;
    at = at ? kb_zip_number(archive, at + 16, 4) : 0;
  }
  return kb_zip_number(archive, at, 4) == 0x02014b50 ? at : 0;
}

static size_t kb_zip_entry(const kb_binary *archive, const char *name) {
  const size_t length = strlen(name);
  size_t at = 0;
  while ((at = kb_zip_next(archive, at)))
    if (kb_zip_number(archive, at + 28, 2) == length && at + KB_ZIP_ENTRY_BYTES + length <= archive->bytes &&
        !memcmp((const char *)archive->data + at + KB_ZIP_ENTRY_BYTES, name, length))
      break;
  return at;
}

/* A zero byte follows the member, to end any text. */
static int kb_unpack_entry(const kb_binary *archive, size_t entry, kb_binary *member) {
  const size_t header = kb_zip_number(archive, entry + 42, 4);
  const size_t packed = kb_zip_number(archive, entry + 20, 4), bytes = kb_zip_number(archive, entry + 24, 4);
  const size_t start =
      header + KB_ZIP_HEADER_BYTES + kb_zip_number(archive, header + 26, 2) + kb_zip_number(archive, header + 28, 2);
  kb_zlib_stream stream;
  int is_whole = entry && kb_zip_number(archive, entry + 10, 2) == KB_ZIP_DEFLATED &&
                 start + packed <= archive->bytes && bytes / KB_ZLIB_MOST_GROWTH <= packed;
  void *const data = is_whole ? calloc(bytes + 1, 1) : NULL;
  memset(&stream, 0, sizeof stream);
  if ((is_whole = data && !kb_zlib.start(&stream, KB_ZLIB_RAW_WINDOW_BITS, "1", (int)sizeof stream))) {
    stream.next_in = (const char *)archive->data + start, stream.avail_in = (unsigned)packed;
    stream.next_out = data, stream.avail_out = (unsigned)bytes;
    is_whole = kb_zlib.inflate(&stream, KB_ZLIB_FINISH) == KB_ZLIB_STREAM_END &&
               kb_zlib.crc32(0, data, (unsigned)bytes) == kb_zip_number(archive, entry + 16, 4);
    kb_zlib.end(&stream);
  }
  if (!is_whole) return free(data), kb_fail(KB_DEVICE_ERROR, "the bundle is damaged: %s cannot be read", member->name);
  member->data = data, member->bytes = bytes;
  return KB_OK;
}

static int kb_unpack(kb_library *library, kb_binary *member) {
  return kb_unpack_entry(&library->archive, kb_zip_entry(&library->archive, member->name), member);
}

static int kb_check_members(const kb_binary *archive) {
  kb_binary member = {"a member", NULL, 0};
  size_t entry = 0;
  while ((entry = kb_zip_next(archive, entry))) {
    KB_TRY(kb_unpack_entry(archive, entry, &member));
    free((void *)member.data);
  }
  return KB_OK;
}

static int kb_read_file(const char *path, kb_binary *contents) {
  FILE *const file = fopen(path, "rbe");
  struct stat about;
  void *data = NULL;
  int is_read = file && !fstat(fileno(file), &about) && (data = malloc((size_t)about.st_size + 1));
  const int reason = errno;
  is_read = is_read && fread(data, 1, (size_t)about.st_size, file) == (size_t)about.st_size;
  if (file) fclose(file);
  if (!is_read)
    return free(data),
           kb_fail(KB_UNAVAILABLE, "it cannot be read: %s", file ? "it is no plain file" : strerror(reason));
  contents->data = data, contents->bytes = (size_t)about.st_size;
  return KB_OK;
}

/* With the lock held. A bundle that fails to load leaves the one in use as it is. */
static int kb_load_bundle(const char *path) {
  kb_library *const library = calloc(1, sizeof *library);
  kb_binary tables = {KB_TABLES_MEMBER, NULL, 0};
  int status = library ? kb_read_file(path, &library->archive) : kb_fail(KB_UNAVAILABLE, "out of memory");
  if (!status && !kb_zip_entry(&library->archive, tables.name))
    status = kb_fail(KB_UNAVAILABLE,
                     "it is no bundle, is cut short, or has no tables for C, which `kbuild bundle OLD -o NEW` adds");
  if (!status && !(status = kb_open_zlib()) && !(status = kb_check_members(&library->archive)) &&
      !(status = kb_unpack(library, &tables)))
    status = kb_read_library(&tables, library);
  if (status) {
    free((void *)tables.data);
    if (library) free((void *)library->archive.data);
    return free(library), KB_UNAVAILABLE;
  }
  library->find_binary = kb_unpack, library->replaced = kb_library_in_use;
  __atomic_store_n(&kb_library_in_use, library, __ATOMIC_RELEASE);
  return KB_OK;
}
