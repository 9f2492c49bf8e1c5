/* The `png` command. */
#include "fs/control/commands.h"

#include "fs/views/shown.h"

static int parse_options(const struct call *call, struct picture_options *options)
{
    const char *const *keys = call->command->options;
    for (size_t i = 0; i < OPTIONS_MAX; i++)
        if (call->options[i])
            TRY(picture_option_parse(keys[i], call->options[i], options));
    return call->word_count > 2 ? picture_option_parse(call->words[2], NULL, options) : 0;
}

int command_png(struct call *call)
{
    struct picture_options options = {0};
    struct operand *operand;
    struct blob png;
    TRY(parse_options(call, &options));
    TRY(call_slice(call, call->words[0], READ, &operand));
    TRY(call_check_output(call, call->words[1]));
    const struct node *node = (operand->whole ?: operand)->path.node;
    TRY(shown_make(node, call->user, &operand->content, &options, GPUFS_LOOK_PNG, &png));
    int result = call_output(call, call->words[1], &png);
    blob_clear(&png);
    return result;
}
