/* Shaping the scenario's fabric, changing it with the command, and hearing of the changes. */
#pragma once
#include "cm.h"

/* The library reads these when the devices are first listed. */
static inline void shape(const char *devices, const char *ports)
{
	OK(setenv("NONIC_DEVICES", devices, 1));
	OK(setenv("NONIC_PORTS", ports, 1));
}

#define NONIC(words) OK(system("\"$NONIC_AGENT\" " words))

static inline struct ibv_context *open_nth(int nth)
{
	struct ibv_device **devices = MUST(ibv_get_device_list(NULL));
	struct ibv_context *context = MUST(ibv_open_device(MUST(devices[nth])));
	ibv_free_device_list(devices);
	return context;
}

static inline struct ibv_port_attr port_of(struct ibv_context *context, uint8_t number)
{
	struct ibv_port_attr port;
	OK(ibv_query_port(context, number, &port));
	return port;
}

static inline bool is_infiniband(struct ibv_context *context)
{
	return port_of(context, PORT).link_layer == IBV_LINK_LAYER_INFINIBAND;
}

static inline struct ibv_async_event next_async_event(struct ibv_context *context)
{
	struct ibv_async_event event;
	MUST(readable_within(context->async_fd, PATIENCE_MS));
	OK(ibv_get_async_event(context, &event));
	ibv_ack_async_event(&event);
	return event;
}

#define PORT_EVENT(context, kind, number)                                  \
	({                                                                 \
		struct ibv_async_event event_ = next_async_event(context); \
		EQUAL(event_.event_type, IBV_EVENT_##kind);                \
		EQUAL(event_.element.port_num, number);                    \
	})

static inline bool has_no_event(struct ibv_context *context)
{
	return !readable_within(context->async_fd, 0);
}
