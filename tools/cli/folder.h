/* Which of a folder's files `gpufs load` takes. */
#pragma once

#include "common/model/model.h"

/* Adds the weights, and then the other files in the order of a walk. Reads no weights. */
int folder_add_to(struct model *model, const char *source);
