
// How many cores the process may use. A container sees all of the machine's, but its cgroup grants the time of fewer.

enum { LONGEST_PATH = 4096 };

// The numbers at the start of a file. Those that it lacks, or that are `max`, are 0.
static void read_numbers(const char *folder, const char *name, long long *first, long long *second) {
    char path[2 * LONGEST_PATH];
    *first = *second = 0;
    FILE *file = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path ? fopen(path, "re") : NULL;
    if (!file) return;
    if (fscanf(file, "%lld %lld", first, second) < 1) *first = 0;
    fclose(file);
}

// `cores`, or fewer if the quota of this cgroup or of one around it says so. Its hierarchy is mounted at `mount`.
static int within_quotas(int cores, const char *mount, const char *group) {
    char folder[LONGEST_PATH];
    if (snprintf(folder, sizeof folder, "%s%s", mount, group) >= (int)sizeof folder) return cores;
    for (;;) {
        long long quota, period, unused;
        read_numbers(folder, "cpu.max", &quota, &period);
        if (quota <= 0) {
            read_numbers(folder, "cpu.cfs_quota_us", &quota, &unused);
            read_numbers(folder, "cpu.cfs_period_us", &period, &unused);
        }
        if (quota > 0 && period > 0 && quota / period < cores) cores = quota < period ? 1 : (int)(quota / period);
        // A container may have its own group mounted as the root, so a folder that is missing does not end the walk.
        char *last = strrchr(folder + strlen(mount), '/');
        if (!last) return cores;
        *last = 0;
    }
}

// `groups` is a file with a line `number:controllers:group` for each hierarchy, and `root` is where those are mounted.
static int within_cgroups(int cores, const char *groups, const char *root) {
    FILE *file = fopen(groups, "re");
    if (!file) return cores;
    for (char line[LONGEST_PATH], mount[LONGEST_PATH]; fgets(line, sizeof line, file);) {
        line[strcspn(line, "\n")] = 0;
        char *controllers = strchr(line, ':'), *group = controllers ? strchr(++controllers, ':') : NULL;
        if (!group) continue;
        *group++ = 0;
        // Version 2 has one hierarchy, which lists no controllers. Version 1 mounts each under their names.
        if (*controllers && !strstr(controllers, "cpu")) continue;
        if (snprintf(mount, sizeof mount, "%s/%s", root, controllers) < (int)sizeof mount) {
            cores = within_quotas(cores, mount, group);
        }
    }
    fclose(file);
    return cores;
}

static int available_cores(void) {
    cpu_set_t allowed;
    int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
    return within_cgroups(cores, "/proc/self/cgroup", "/sys/fs/cgroup");
}
