/* Runs kernels for sitecustomize.py, on memory that the two share. Its argument is that memory's descriptor. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct { char library[512], entry[512]; uint64_t packed[256]; } request;

int main(int count, char **words) {
  const int shared = atoi(words[1]);
  void *const start = mmap(NULL, lseek(shared, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, shared, 0);
  request next;
  if (start == MAP_FAILED) return perror("mmap"), 1;
  while (write(1, &start, sizeof start) > 0 && fread(&next, sizeof next, 1, stdin)) {
    void *const library = dlopen(next.library, RTLD_NOW | RTLD_LOCAL);
    void (*const entry)(const void *) = library ? dlsym(library, next.entry) : NULL;
    if (!entry) return fprintf(stderr, "%s\n", dlerror()), 1;
    entry(next.packed);
  }
  return 0;
}
