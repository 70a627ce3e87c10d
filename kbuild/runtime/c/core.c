/* The runtime's core: it solves a call's sizes, checks its arrays, selects a variant and walks its plan, all from
 * tables. Python's extension and exported C both include it. It is C99 for GCC or Clang, 64-bit and little-endian. */
#include <math.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "records.c"
#include "values.c"
#include "messages.c"
#include "expressions.c"
#include "tables.c"
#include "overlap.c"
#include "shapes.c"
#include "views.c"
#include "plans.c"
#include "selection.c"
#include "launching.c"
