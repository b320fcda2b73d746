/* What the uDAPL scenarios share: an adapter, and endpoints with their own EVDs and memory. */
#pragma once
#include "scenario.h"
#include <arpa/inet.h>
#include <dat2/udat.h>
#include <dat2/dat_ib_extensions.h>
#include <dat2/dat_registry.h>

#define PATIENCE_US (PATIENCE_MS * 1000)
#define QUALIFIER 7000
#define ALL_RIGHTS (DAT_MEM_PRIV_ALL_FLAG | DAT_IB_MEM_PRIV_REMOTE_ATOMIC)
#define COOKIE(number) ((DAT_CONTEXT){.as_64 = (number)})

#define GIVES(call, type, subtype)                                                                           \
	({                                                                                                   \
		DAT_RETURN code_ = (call);                                                                   \
		if (code_ != (DAT_CLASS_ERROR | (type) | (subtype)))                                         \
			report(__FILE__, __LINE__, "%s gave %#x, not %s %s", #call, code_, #type, #subtype); \
	})
#define BAD_HANDLE(call, subtype) GIVES(call, DAT_INVALID_HANDLE, DAT_INVALID_HANDLE##subtype)
#define BAD_ARGUMENT(call, position) GIVES(call, DAT_INVALID_PARAMETER, DAT_INVALID_ARG##position)
#define BAD_STATE(call, subtype) GIVES(call, DAT_INVALID_STATE, DAT_INVALID_STATE_##subtype)

/* The next event, which must have this number. */
#define NEXT(evd, number)                                               \
	({                                                              \
		DAT_EVENT event_;                                       \
		DAT_COUNT more_;                                        \
		OK(dat_evd_wait(evd, PATIENCE_US, 1, &event_, &more_)); \
		OK(event_.event_number - (number));                     \
		event_;                                                 \
	})
#define COMPLETION(evd) NEXT(evd, DAT_DTO_COMPLETION_EVENT).event_data.dto_completion_event_data
#define ARRIVAL(evd) NEXT(evd, DAT_CONNECTION_REQUEST_EVENT).event_data.cr_arrival_event_data
#define CHANGE(evd, name) ({ NEXT(evd, DAT_CONNECTION_EVENT_##name).event_data.connect_event_data; })
#define ALARM(name) NEXT(async_evd, DAT_ASYNC_ERROR_##name).event_data.asynch_error_event_data

static DAT_IA_HANDLE ia;
static DAT_EVD_HANDLE async_evd;
static DAT_PZ_HANDLE pz;

static inline void open_adapter(void)
{
	async_evd = DAT_HANDLE_NULL;
	OK(dat_ia_open("nonic0", 8, &async_evd, &ia));
	OK(dat_pz_create(ia, &pz));
}

/* libdat2 exports this, but no header declares it. */
DAT_RETURN dats_get_ia_handle(DAT_IA_HANDLE issued, DAT_IA_HANDLE *own);

/* For the calls that libdat2 does not export, which go straight through the provider's table. */
static inline DAT_IA_HANDLE providers_handle(void)
{
	DAT_IA_HANDLE own;
	OK(dats_get_ia_handle(ia, &own));
	return own;
}

static inline DAT_EVD_HANDLE new_evd(int length, DAT_EVD_FLAGS flags)
{
	DAT_EVD_HANDLE evd;
	OK(dat_evd_create(ia, length, DAT_HANDLE_NULL, flags, &evd));
	return evd;
}

static inline DAT_RETURN post_software(DAT_EVD_HANDLE evd, intptr_t value)
{
	DAT_EVENT event = {.event_number = DAT_SOFTWARE_EVENT};
	event.event_data.software_event_data.pointer = (void *)value;
	return dat_evd_post_se(evd, &event);
}

static inline bool is_empty(DAT_EVD_HANDLE evd)
{
	return dat_evd_dequeue(evd, &(DAT_EVENT){0}) == DAT_QUEUE_EMPTY;
}

static inline bool has_waiter(DAT_EVD_HANDLE evd)
{
	return DAT_GET_SUBTYPE(dat_evd_dequeue(evd, &(DAT_EVENT){0})) == DAT_INVALID_STATE_EVD_WAITER;
}

/* A thread's work. It gives the wait's code. */
static inline void *wait_on_evd(void *evd)
{
	return (void *)(uintptr_t)dat_evd_wait(evd, DAT_TIMEOUT_INFINITE, 1, &(DAT_EVENT){0}, &(DAT_COUNT){0});
}

struct memory {
	char *bytes;
	DAT_LMR_HANDLE lmr;
	DAT_LMR_CONTEXT local;
	DAT_RMR_CONTEXT remote;
};

static inline struct memory new_memory(DAT_MEM_PRIV_FLAGS rights)
{
	struct memory memory = {calloc(1, 4096)};
	OK(dat_lmr_create(ia, DAT_MEM_TYPE_VIRTUAL, (DAT_REGION_DESCRIPTION){.for_va = memory.bytes}, 4096, pz, rights,
		DAT_VA_TYPE_VA, &memory.lmr, &memory.local, &memory.remote, NULL, NULL));
	return memory;
}

#define LOCAL(memory, offset, length) (&(DAT_LMR_TRIPLET){(uintptr_t)(memory).bytes + (offset), length, (memory).local})
#define REMOTE(memory, offset, length) \
	(&(DAT_RMR_TRIPLET){(uintptr_t)(memory).bytes + (offset), length, (memory).remote})

struct end {
	DAT_EP_HANDLE ep;
	DAT_EVD_HANDLE receives, requests, changes;
	struct memory memory;
};

static inline struct end new_end_on(DAT_SRQ_HANDLE srq)
{
	struct end end = {NULL, new_evd(4, DAT_EVD_DTO_FLAG), new_evd(4, DAT_EVD_DTO_FLAG | DAT_EVD_RMR_BIND_FLAG),
		new_evd(4, DAT_EVD_CONNECTION_FLAG), new_memory(ALL_RIGHTS)};
	if (srq)
		OK(dat_ep_create_with_srq(ia, pz, end.receives, end.requests, end.changes, srq, NULL, &end.ep));
	else
		OK(dat_ep_create(ia, pz, end.receives, end.requests, end.changes, NULL, &end.ep));
	return end;
}

static inline struct end new_end(void)
{
	return new_end_on(DAT_HANDLE_NULL);
}

static inline DAT_EP_STATE state_of(struct end end)
{
	DAT_EP_STATE state;
	OK(dat_ep_get_status(end.ep, &state, NULL, NULL));
	return state;
}

#define LOOPBACK(port) ((struct sockaddr *)&(struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}})

static inline DAT_RETURN call(struct end end, DAT_CONN_QUAL qualifier, char *text)
{
	return dat_ep_connect(end.ep, LOOPBACK(0), qualifier, PATIENCE_US, strlen(text), text, 0, 0);
}

static inline void join_ends(struct end active, struct end passive)
{
	DAT_EVD_HANDLE arrivals = new_evd(1, DAT_EVD_CR_FLAG);
	DAT_PSP_HANDLE psp;
	DAT_CONN_QUAL qualifier;
	OK(dat_psp_create_any(ia, &qualifier, arrivals, DAT_PSP_CONSUMER_FLAG, &psp));
	OK(call(active, qualifier, ""));
	OK(dat_cr_accept(ARRIVAL(arrivals).cr_handle, passive.ep, 0, NULL));
	CHANGE(active.changes, ESTABLISHED);
	CHANGE(passive.changes, ESTABLISHED);
	OK(dat_psp_free(psp));
	OK(dat_evd_free(arrivals));
}
