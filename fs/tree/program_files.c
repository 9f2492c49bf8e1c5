/* A program's directory and files. */
#include "fs/tree/program_files.h"

bool run_is_named(const struct gpufs_origin *run)
{
    return memcmp(run, &(struct gpufs_origin){0}, sizeof *run) != 0;
}

bool node_is_programs(const struct node *node)
{
    return node->provenance || (node->kind == &directory_kind && run_is_named(&node->directory.program.run));
}

void provenance_set(struct node *node, pid_t pid, uint64_t address, const char *caller)
{
    node->provenance = NEW(struct provenance);
    *node->provenance = (struct provenance){pid, address, *caller ? copy_text(caller) : NULL};
    charge_force(&node->memory_charge, node->uid, QUOTA_MEMORY, sizeof(struct provenance) + strlen(caller));
    record_touch(node->id);
}

void provenance_drop(struct node *node)
{
    if (node->provenance)
        free(node->provenance->caller);
    free(node->provenance);
}

void code_provenance(struct coder *coder, struct node *node)
{
    if (!code_value(coder, node->provenance != NULL))
        return;
    if (!node->provenance)
        node->provenance = NEW(struct provenance);
    CODE(coder, node->provenance->pid);
    CODE(coder, node->provenance->address);
    code_text(coder, &node->provenance->caller);
}

static bool is_running(const struct node *node)
{
    return node->kind == &directory_kind && node->directory.program.members > 0;
}

void program_print(const struct node *node, FILE *out)
{
    if (is_running(node))
        fprintf(out, "processes %u\noutside %" PRIu64 "\n", node->directory.program.members,
                node->directory.program.outside);
    const struct provenance *provenance = node->provenance;
    if (!provenance)
        return;
    const char *caller = provenance->caller ? provenance->caller : "-";
    fprintf(out, provenance->pid ? "pid %d\n" : "pid -\n", provenance->pid);
    fprintf(out, provenance->address ? "address 0x%" PRIx64 "\n" : "address -\n", provenance->address);
    fputs("caller ", out);
    print_escaped(out, caller, strlen(caller));
    fputc('\n', out);
}

int program_check_removal(const struct node *parent, const struct node *node)
{
    if (is_running(node))
        return fail(EBUSY, "that is the directory of a program that is running");
    if (is_running(parent) && node->provenance && node->buffer.content.storage->loans)
        return fail(EBUSY, "that is the memory of a program that is running");
    return 0;
}
