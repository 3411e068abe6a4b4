/* How many cores an exported kernel may use, by the rule of `usable_cores` in system.py. */

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>

static void read_numbers(const char *folder, const char *name, long *first, long *second) {
    char path[2 * PATH_MAX];
    FILE *file = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path ? fopen(path, "re") : NULL;
    if (!file) return;
    if (fscanf(file, "%ld %ld", first, second) < 1) *first = 0; /* no limit is "max" */
    fclose(file);
}

/* `cores`, or fewer if this control group, or one above it, has a smaller share of CPU time. */
static long rationed(long cores, const char *root, const char *controllers, const char *group) {
    char folder[PATH_MAX];
    int mount = snprintf(folder, sizeof folder, "%s/sys/fs/cgroup/%s", root, controllers);
    if (mount + strlen(group) >= sizeof folder) return cores;
    strcat(folder, group);
    for (char *end = folder + strlen(folder); end && end >= folder + mount; end = strrchr(folder, '/')) {
        *end = 0;
        long quota = 0, period = 0, unused;
        read_numbers(folder, "cpu.cfs_quota_us", &quota, &unused);
        read_numbers(folder, "cpu.cfs_period_us", &period, &unused);
        read_numbers(folder, "cpu.max", &quota, &period);
        if (quota > 0 && period > 0 && (quota - 1) / period < cores) cores = (quota - 1) / period + 1;
    }
    return cores;
}

/* `root` is put before every path. */
static long usable_cores(const char *root) {
    cpu_set_t allowed;
    long cores = sched_getaffinity(0, sizeof allowed, &allowed) ? CPU_SETSIZE : CPU_COUNT(&allowed);
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *groups = fopen(line, "re");
    if (!groups) return cores;
    while (fgets(line, sizeof line, groups)) { /* number:controllers:group */
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (group && (!*controllers || strstr(controllers, "cpu"))) cores = rationed(cores, root, controllers, group);
    }
    fclose(groups);
    return cores;
}
