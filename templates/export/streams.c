/* ---- Transfers and graphs on a stream. CUDA and HIP have the same calls, and a driver may lack them. ---- */

enum { KB_STREAM_NON_BLOCKING = 1, KB_CAPTURE_RELAXED = 2, KB_STREAM_CALLS = 11 };
struct kb_streams {
  int (*status)(const char *what, int status);
  int is_whole;
  int (*upload)(uint64_t, const void *, size_t, void *), (*download)(void *, uint64_t, size_t, void *), (*wait)(void *);
  int (*create)(void **, unsigned), (*destroy)(void *), (*begin_capture)(void *, int), (*end_capture)(void *, void **);
  int (*instantiate)(void **, void *, unsigned long long), (*destroy_graph)(void *);
  int (*launch)(void *, void *), (*destroy_executable)(void *);
};

/* The symbols are in the order of the struct's functions. */
static KB_UNUSED void kb_find_streams(void *library, const char *const symbols[KB_STREAM_CALLS], kb_streams *api) {
  void *const functions[KB_STREAM_CALLS] = {
      &api->upload,      &api->download,    &api->wait,          &api->create, &api->destroy,           &api->begin_capture,
      &api->end_capture, &api->instantiate, &api->destroy_graph, &api->launch, &api->destroy_executable};
  int i;
  for (api->is_whole = 1, i = 0; i < KB_STREAM_CALLS; ++i)
    api->is_whole &= kb_find_function(library, symbols[i], functions[i]);
}

static int kb_require_streams(const kb_streams *api) {
  return api->is_whole ? KB_OK : kb_fail(KB_UNAVAILABLE, "the driver is too old for this; upgrade it");
}

static KB_UNUSED int kb_stream_transfer(const kb_streams *api, void *stream, uint64_t array, void *host, size_t bytes,
                                        int is_write) {
  KB_TRY(kb_require_streams(api));
  KB_TRY(api->status("a copy", is_write ? api->upload(array, host, bytes, stream)
                                        : api->download(host, array, bytes, stream)));
  return api->status("waiting for a stream", api->wait(stream));
}

/* Makes a graph of what `work` queues. The default stream cannot be captured, so it has one of its own. */
static int kb_capture(const kb_streams *api, int (*work)(const void *, void *stream), const void *context,
                      void **executable) {
  void *stream, *graph = NULL;
  int status, ending;
  KB_TRY(kb_require_streams(api));
  KB_TRY(api->status("making a stream", api->create(&stream, KB_STREAM_NON_BLOCKING)));
  if (!(status = api->status("starting a capture", api->begin_capture(stream, KB_CAPTURE_RELAXED)))) {
    status = work(context, stream), ending = api->end_capture(stream, &graph);
    if (!status) status = api->status("making a graph", ending ? ending : api->instantiate(executable, graph, 0));
    if (graph) api->destroy_graph(graph);
  }
  api->destroy(stream);
  return status;
}
