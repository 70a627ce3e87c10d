#pragma once

#define TAPS 5

typedef struct {
  int width, height, pitch;
} Extent;
