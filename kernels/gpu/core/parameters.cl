// The signatures as the kernels see them. parameters.h has the plans' side.

// NOLINTBEGIN(bugprone-macro-parentheses): these declare names.
#define READ(type, name) GLOBAL const type* name
#define WRITE(type, name) GLOBAL type* name
#define INDEX(name) index_t name
#define REAL(name) real name
#define LAYOUT(name) INDEX(name##_start), INDEX(name##_stride), INDEX(name##_is_wide)
#define INPUT(name) READ(void, name##_buffer), LAYOUT(name)
#define OUTPUT(name) WRITE(void, name##_buffer), LAYOUT(name)
#define WINDOWS WINDOW_FIELDS
#define SCNN_LAYER SCNN_LAYER_FIELDS
#define SUM(name) SUM_FIELDS(_##name)
#define MAP(name) MAP_FIELDS(_##name)
// NOLINTEND(bugprone-macro-parentheses)
#define SIGNATURE(name)

#include "kernels/gpu/core/groups.inc"
#include "kernels/gpu/signatures.inc"
