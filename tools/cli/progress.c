/* The progress bar of the commands that move files. */
#include "tools/cli/progress.h"

#include "tools/base/report.h"

#include <pthread.h>

#define INTERVAL (100 * MILLISECOND)
#define BAR "####################"
#define NAME_ROOM 24

struct progress progress_begin(const char *name, uint64_t total)
{
    return (struct progress){
        .name = name, .total = total, .began = clock_now(), .visible = isatty(STDERR_FILENO)};
}

static void draw(struct progress *progress, uint64_t done)
{
    progress->drawn = clock_now();
    double share = done < progress->total ? (double)done / (double)progress->total : 1;
    double rate = (double)done * SECOND / (double)(progress->drawn - progress->began + 1);
    int width = (int)strlen(BAR);
    fprintf(stderr, "\r[%-*.*s] %3d%% %10s %10s/s  ", width, (int)(share * width), BAR, (int)(share * 100),
            size_name(done).text, size_name((uint64_t)rate).text);
    print_escaped(stderr, progress->name, strnlen(progress->name, NAME_ROOM));
}

void progress_show(struct progress *progress, uint64_t done)
{
    if (!progress->visible)
        return;
    static pthread_mutex_t drawing = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&drawing);
    if (clock_now() - progress->drawn >= INTERVAL)
        draw(progress, done);
    pthread_mutex_unlock(&drawing);
}

int progress_watch(void *progress, uint64_t done)
{
    struct progress *bar = progress;
    bar->shown = bar->before + done;
    progress_show(bar, bar->shown);
    return 0;
}

void progress_end(struct progress *progress, uint64_t done)
{
    if (!progress->visible)
        return;
    draw(progress, done);
    fputc('\n', stderr);
}
