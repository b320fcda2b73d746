/* Programs whose output is compared with a table. They print the numbers that the table cannot know. */
#pragma once
#include "subnet.h"

#define FACT(name, format, ...) dprintf(STDOUT_FILENO, name "=" format "\n", __VA_ARGS__)
#define QP_FACT(name, qp) FACT(name, "QP %#08x", (qp)->qp_num)

enum { PAGE = 4096 };

static inline struct ibv_mr *new_page(struct ibv_pd *pd, int access)
{
	void *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	MUST(page != MAP_FAILED);
	struct ibv_mr *mr = MUST(ibv_reg_mr(pd, page, PAGE, access));
	FACT("key", "%#x", mr->rkey);
	FACT("page", "%p", page);
	return mr;
}

static inline struct end *named_end(enum ibv_qp_type type)
{
	struct end *end = open_end(type);
	QP_FACT("qp", end->qp);
	return end;
}

/* Standard error is a file. */
static inline void await_words(const char *words)
{
	EVENTUALLY((rest_ms(10), strstr(file_text("/proc/self/fd/2"), words)));
}
