/* Preloaded into a process, it moves the wall clock by the seconds in the file $CLOCK_STEP_FILE. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now)
{
    int status = syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME) {
        char step[32] = "";
        int file = open(getenv("CLOCK_STEP_FILE"), O_RDONLY);
        if (read(file, step, sizeof step - 1) > 0)
            now->tv_sec += atol(step);
        close(file);
    }
    return status;
}

time_t time(time_t *result)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return result ? (*result = now.tv_sec) : now.tv_sec;
}
