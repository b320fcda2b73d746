/* The threads that call and answer, and how they find each other. */
#pragma once
#include "session.h"

#include <arpa/inet.h>
#include <pthread.h>
#include <sys/un.h>

/* A thread's place of work. */
static struct desk {
	struct end end;
	struct plan plan;
	struct sockaddr_in address;
	struct rdma_cm_id *listener;
} desks[LAST_ANSWERER + 1];

/* Held while a line or an area comes or goes, so that a forked child knows which it has. */
static pthread_mutex_t desks_lock = PTHREAD_MUTEX_INITIALIZER;
static __thread struct desk *own_desk;

/* Where this seat takes lines. */
static int door;

static void describe_own_end(int file)
{
	describe_end(&own_desk->end, file);
}

static struct sockaddr_un door_of(int seat)
{
	struct sockaddr_un name = {AF_UNIX};
	sprintf(name.sun_path, "door-%d", seat);
	return name;
}

static int new_socket(void)
{
	return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

static void open_door(void)
{
	struct sockaddr_un name = door_of(seat);
	unlink(name.sun_path);
	door = new_socket();
	OK(bind(door, (struct sockaddr *)&name, sizeof name) || listen(door, 64));
}

static struct sockaddr_in worker_address(void)
{
	struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	inet_pton(AF_INET, getenv("NONIC_NET") ?: "", &address.sin_addr);
	return address;
}

/* One byte, with a sheet's file. */
struct letter {
	struct msghdr message;
	struct iovec body;
	char byte;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

static int *open_letter(struct letter *letter)
{
	*letter = (struct letter){.body = {&letter->byte, 1}};
	letter->message = (struct msghdr){NULL, 0, &letter->body, 1, letter->control, sizeof letter->control};
	struct cmsghdr *header = CMSG_FIRSTHDR(&letter->message);
	*header = (struct cmsghdr){CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
	return (int *)CMSG_DATA(header);
}

static void hang_up(struct end *end)
{
	pthread_mutex_lock(&desks_lock);
	if (end->sheet) {
		free_area(&end->source);
		free_area(&end->target);
		munmap(end->sheet, sizeof *end->sheet);
	}
	close(end->line);
	*end = (struct end){0};
	pthread_mutex_unlock(&desks_lock);
}

static void hold_session(struct desk *desk, int side, struct sheet *sheet)
{
	struct end *end = &desk->end;
	pthread_mutex_lock(&desks_lock);
	write_plan(memset(&desk->plan, 0, sizeof desk->plan), sheet->seed, sheet->is_gentle);
	*end = (struct end){.side = side,
		.line = end->line,
		.sheet = sheet,
		.own = &sheet->sides[side],
		.peer = &sheet->sides[!side],
		.plan = &desk->plan,
		.script = &desk->plan.scripts[side],
		.peer_script = &desk->plan.scripts[!side],
		.source = new_area(desk->plan.scripts[side].size),
		.target = new_area(desk->plan.scripts[!side].size),
		.cm_channel = desk->listener ? desk->listener->channel : NULL};
	pthread_mutex_unlock(&desks_lock);
	end->own->card = (struct card){.pid = getpid(), .listener = desk->address};
	own_desk = desk;
	describe_work = describe_own_end;
	run_session(end);
	describe_work = NULL;
}

/* Returns false if nobody has that seat just now. */
static bool call(struct desk *desk, uint64_t *dice)
{
	struct sockaddr_un name = door_of(below(dice, seats));
	struct letter letter;
	int file = *open_letter(&letter) = memfd_create("sheet", MFD_CLOEXEC);
	OK(ftruncate(file, sizeof(struct sheet)));
	struct sheet *sheet = map_file(file, sizeof *sheet);
	*sheet = (struct sheet){roll(dice), weather->mood == GENTLE, weather->outages};
	pthread_mutex_lock(&desks_lock);
	int line = desk->end.line = new_socket();
	pthread_mutex_unlock(&desks_lock);
	bool is_sent = connect(line, (struct sockaddr *)&name, sizeof name) == 0 &&
		sendmsg(line, &letter.message, MSG_NOSIGNAL) == 1;
	close(file);
	if (is_sent)
		hold_session(desk, CALLING, sheet);
	else
		munmap(sheet, sizeof *sheet);
	hang_up(&desk->end);
	return is_sent;
}

static void answer(struct desk *desk)
{
	pthread_mutex_lock(&desks_lock);
	int line = accept4(door, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
	desk->end.line = line < 0 ? 0 : line;
	pthread_mutex_unlock(&desks_lock);
	if (line < 0)
		return;
	while (poll(&(struct pollfd){line, POLLIN}, 1, TICK_MS) != 1)
		beat();
	struct letter letter;
	int *file = open_letter(&letter);
	if (recvmsg(line, &letter.message, MSG_CMSG_CLOEXEC) == 1) {
		struct sheet *sheet = map_file(*file, sizeof *sheet);
		close(*file);
		hold_session(desk, ANSWERING, sheet);
	}
	hang_up(&desk->end);
}

/* It lasts as long as the process, through every outage and every agent. */
static void start_listening(struct desk *desk)
{
	OK(rdma_create_id(new_cm_channel(), &desk->listener, NULL, RDMA_PS_TCP));
	OK(rdma_bind_addr(desk->listener, (struct sockaddr *)&desk->address));
	OK(rdma_listen(desk->listener, 8));
	desk->address.sin_port = rdma_get_src_port(desk->listener);
}

__attribute__((noreturn)) static void *keep_answering(void *argument)
{
	struct desk *desk = argument;
	for (own_beat = desk - desks;; beat()) {
		struct pollfd files[] = {{door, POLLIN}, {desk->listener->channel->fd, POLLIN}};
		poll(files, 2, TICK_MS);
		if (files[1].revents)
			take_cm_event(desk->listener->channel, NULL, &(int){0});
		if (files[0].revents)
			answer(desk);
	}
}

__attribute__((noreturn)) static void *keep_calling(void *dice)
{
	for (own_beat = CALLER;; beat())
		if (weather->mood == RESTING || !call(&desks[CALLER], dice) || weather->mood == GENTLE)
			usleep(10000);
}
