/* Every way that libc has of looking at a path finds the device, and other paths are as they were. */
#include "scenario.h"

#include <dirent.h>
#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#define CLASS "/sys/class/infiniband"
#define PORT CLASS "/nonic0/ports/1"
#define STATE PORT "/state"
#define ACTIVE "4: ACTIVE\n"
#define NODE "/dev/infiniband/uverbs0"

#define SAME(actual, expected) EQUAL(strcmp(MUST((const char *)(actual)), expected), 0)
/* A function that only an older or a fortified program calls. */
#define HIDDEN(result, name, ...) ((result(*)(__VA_ARGS__))MUST(dlsym(RTLD_DEFAULT, #name)))

static const char *text_of(int file)
{
	static __thread char text[128];
	MUST(file >= 0);
	text[MUST(read(file, text, sizeof text - 1))] = 0;
	close(file);
	return text;
}

static int entries_in(const char *folder)
{
	struct dirent **list;
	return scandir(folder, &list, NULL, NULL) - 2;
}

SCENARIO(every_open_reads_an_attribute)
{
	int class = open("/sys/class", O_RDONLY), port = open(PORT, O_RDONLY);
	SAME(text_of(open(STATE, O_RDONLY)), ACTIVE);
	SAME(text_of(open64(STATE, O_RDONLY)), ACTIVE);
	SAME(text_of(HIDDEN(int, __open_2, char *, int)(STATE, O_RDONLY)), ACTIVE);
	SAME(text_of(HIDDEN(int, __openat64_2, int, char *, int)(-1, STATE, O_RDONLY)), ACTIVE);
	SAME(text_of(openat(port, "state", O_RDONLY)), ACTIVE);
	SAME(text_of(openat(dup2(class, 120), "infiniband/nonic0/ports/1/state", O_RDONLY)), ACTIVE);
	SAME(text_of(fileno(MUST(fopen(STATE, "re")))), ACTIVE);
	SAME(text_of(fileno(MUST(freopen64(STATE, "r", stdin)))), ACTIVE);
}

SCENARIO(a_node_is_a_character_device_that_all_may_use)
{
	struct stat status[5] = {0};
	struct statx extended;
	OK(stat(NODE, &status[0]));
	OK(lstat(NODE, &status[1]));
	OK(fstatat(AT_FDCWD, NODE, &status[2], AT_SYMLINK_NOFOLLOW));
	OK(fstat(open(NODE, O_RDWR), &status[3]));
	OK(HIDDEN(int, __xstat, int, char *, struct stat *)(0, NODE, &status[4]));
	for (int i = 0; i < COUNT(status); i++)
		EQUAL(status[i].st_mode, S_IFCHR | 0666);
	OK(statx(AT_FDCWD, NODE, 0, STATX_TYPE, &extended));
	EXPECT(S_ISCHR(extended.stx_mode));
	OK(access(NODE, R_OK | W_OK));
	OK(euidaccess(NODE, R_OK | W_OK));
	FAILS(access("/dev/infiniband/uverbs1", F_OK), ENOENT);
	FAILS(access("/dev/infiniband/umad0", F_OK), ENOENT);
}

SCENARIO(folders_list_the_device)
{
	struct statfs system;
	glob_t found;
	EQUAL(entries_in(CLASS), 1);
	OK(statfs(CLASS, &system));
	OK(glob(CLASS "/*/ports/*/stat?", 0, NULL, &found));
	OK(glob("/dev/infiniband/uverbs*", GLOB_APPEND, NULL, &found));
	OK(glob(PORT, GLOB_APPEND | GLOB_MARK, NULL, &found));
	MUST(found.gl_pathc == 3);
	SAME(found.gl_pathv[0], STATE);
	SAME(found.gl_pathv[1], NODE);
	SAME(found.gl_pathv[2], PORT "/");
	EQUAL(glob(CLASS "/mlx*", 0, NULL, &found), GLOB_NOMATCH);
}

SCENARIO(any_spelling_will_do_and_names_come_back_plain)
{
	char name[PATH_MAX];
	SAME(realpath("//sys/class/./infiniband//nonic0/ports/1/gids/../state", NULL), STATE);
	SAME(realpath("/dev/../sys/class/infiniband/", name), CLASS);
	SAME(realpath(CLASS "/nonic0/../..", name), "/sys/class");
	SAME(realpath("/dev/infiniband/../..", name), "/");
	SAME(canonicalize_file_name("/dev/infiniband/./uverbs0"), NODE);
	SAME(HIDDEN(char *, __realpath_chk, char *, char *, size_t)(NODE, name, sizeof name), NODE);
	FAILS(open(STATE "/", O_RDONLY), ENOTDIR);
	FAILS(open(STATE "/x", O_RDONLY), ENOTDIR);
	FAILS(open(CLASS "x", O_RDONLY), ENOENT);
	FAILS(readlink(STATE, name, sizeof name), EINVAL);
}

SCENARIO(the_working_folder_can_be_inside)
{
	char name[PATH_MAX];
	OK(chdir("/sys/class"));
	OK(chdir("infiniband/nonic0"));
	SAME(getcwd(name, sizeof name), CLASS "/nonic0");
	SAME(text_of(open("ports/1/state", O_RDONLY)), ACTIVE);
	OK(fchdir(open("ports/1", O_RDONLY)));
	SAME(get_current_dir_name(), PORT);
	FAILS(open("", O_RDONLY), ENOENT);
	OK(chdir("../../../.."));
	SAME(getcwd(NULL, 0), "/sys/class");
}

SCENARIO(attributes_cannot_be_changed)
{
	FAILS(open(STATE, O_WRONLY), EACCES);
	FAILS(open(STATE, O_RDONLY | O_TRUNC), EACCES);
	FAILS(creat(CLASS "/new", 0600), EACCES);
	FAILS_AS(fopen(STATE, "r+"), 0, EACCES);
	FAILS_AS(fopen("/dev/infiniband/new", "w"), 0, EACCES);
}

SCENARIO(an_open_attribute_is_new_at_each_read_from_its_start)
{
	char text[2][16] = {0};
	OK(system("$NONIC_AGENT up >/dev/null"));
	int file = open(STATE, O_RDONLY | O_CLOEXEC), ends[2];
	EQUAL(read(file, text[0], 3), 3);
	OK(system("$NONIC_AGENT port down >/dev/null"));
	EQUAL(read(file, text[0] + 3, 12), strlen(ACTIVE) - 3);
	SAME(text[0], ACTIVE);
	EQUAL(pread(file, text[1], 15, 0), 8);
	SAME(text[1], "1: DOWN\n");
	EQUAL(lseek(file, 0, SEEK_CUR), strlen(ACTIVE));
	EQUAL(fcntl(file, F_GETFD), FD_CLOEXEC);
	OK(system("$NONIC_AGENT port up >/dev/null && $NONIC_AGENT down >/dev/null"));
	OK(lseek(file, 0, SEEK_SET));
	SAME(text_of(file), ACTIVE);

	OK(pipe(ends));
	MUST(ends[0] == file && write(ends[1], "other", 5) == 5);
	SAME(text_of(file), "other");
}

SCENARIO(looking_leaves_no_trace)
{
	int descriptors = entries_in("/proc/self/fd");
	errno = EDOM;
	OK(access(STATE, R_OK));
	EQUAL(errno, EDOM);
	EQUAL(entries_in("/proc/self/fd"), descriptors);
	EQUAL(entries_in("/proc/self/task"), 1);
	FAILS(waitpid(-1, NULL, WNOHANG | __WALL), ECHILD);
	EXPECT(!dlerror());
}

static void *read_often(void *unused)
{
	for (int i = 0; i < 100; i++)
		SAME(text_of(open(STATE, O_RDONLY)), ACTIVE);
	return unused;
}

SCENARIO(threads_and_processes_look_at_once)
{
	int status;
	pthread_t threads[3];
	pid_t child = fork();
	for (int i = 0; i < COUNT(threads); i++)
		OK(pthread_create(&threads[i], NULL, read_often, NULL));
	for (int i = 0; i < COUNT(threads); i++)
		OK(pthread_join(threads[i], NULL));
	if (!child)
		_exit(failures);
	MUST(waitpid(child, &status, 0) == child);
	EQUAL(status, 0);
}

SCENARIO(other_paths_are_left_alone)
{
	char *volatile nothing = NULL, deep[3000] = "";
	struct stat status;
	OK(chdir(MUST(mkdtemp((char[]){"tmp/XXXXXX"}))));
	umask(0);
	errno = EDOM;
	OK(fstat(open("infiniband", O_CREAT | O_WRONLY, 0642), &status));
	EQUAL(errno, EDOM);
	EQUAL(status.st_mode, S_IFREG | 0642);
	while (strlen(deep) < 2500)
		OK(mkdir(strcat(deep, "infiniband.d/"), 0700));
	OK(stat(deep, &status));
	FAILS(open(nothing, O_RDONLY), EFAULT);
	FAILS(openat(99, "infiniband", O_RDONLY), EBADF);
	FAILS(access("sys/class/infiniband", F_OK), ENOENT);
	EXPECT(!dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD));
}

static atomic_bool was_cleaned_up;

static void clean_up(const char **unused)
{
	was_cleaned_up = true;
}

/* Only an unwinder that gets through the preload's frames runs the clean-up, as with a C++ destructor. */
static void *open_when_cancelled(void *argument)
{
	__attribute__((cleanup(clean_up))) const char *path = argument;
	pthread_cancel(pthread_self());
	open(path, O_RDONLY);
	return NULL;
}

SCENARIOS(open_is_still_a_cancellation_point, 3)
{
	char *paths[] = {"/dev/null", "/usr/include/infiniband", STATE};
	void *result;
	pthread_t thread;
	OK(pthread_create(&thread, NULL, open_when_cancelled, paths[variant]));
	OK(pthread_join(thread, &result));
	EXPECT(result == PTHREAD_CANCELED && was_cleaned_up);
	SAME(text_of(open(STATE, O_RDONLY)), ACTIVE);
}
