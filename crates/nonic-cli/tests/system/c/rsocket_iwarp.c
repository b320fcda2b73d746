/* What rsockets do differently on iWARP. */
#include "rsockets.h"

#include <infiniband/ib.h>

SCENARIO(there_are_no_datagrams_and_no_gids)
{
	FAILS(rsocket(AF_INET, SOCK_DGRAM, 0), EOPNOTSUPP);
	FAILS(rsocket(AF_IB, SOCK_STREAM, 0), EOPNOTSUPP);
}

/* A caller that has said hello as an rsocket does, and sends nothing. */
static struct end *call_by_verbs(int listener)
{
	uint8_t hello[40] = {[0] = 1, [3] = 16, [23] = 2, [37] = 1};
	struct end *end = end_of(resolve(new_id(RDMA_PS_TCP), address(host(), port_of_socket(listener))));
	OK(rdma_connect(end->id, TERMS(.private_data = hello, .private_data_len = sizeof hello)));
	EVENT(end->id, ESTABLISHED);
	return end;
}

SCENARIOS(only_an_orderly_close_is_an_end_of_file, 2)
{
	int listener = listening(OPEN(AF_INET, SOCK_STREAM));
	struct end *caller = call_by_verbs(listener);
	int socket = accepted(listener);
	if (variant) {
		OK(ibv_modify_qp(caller->qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
		FAILS(rread(socket, &(char){0}, 1), ECONNRESET);
	} else {
		OK(rdma_disconnect(caller->id));
		EXPECT(is_at_end(socket));
	}
	OK(rclose(socket));
}

SCENARIO(a_server_writes_to_a_caller_that_has_made_no_call)
{
	struct pair pair = new_pair();
	write_stream(pair.far, 0, 1000);
	OK(rclose(pair.far));
	read_stream(pair.near, 0, 1000);
	EXPECT(is_at_end(pair.near));
}

/* Linux's siw may have overlooked its first frames. Each end's first offer is a WRITE and a SEND. */
SCENARIO(an_idle_caller_sends_more_after_its_first_frames)
{
	new_pair();
	EVENTUALLY(packets_received() > 4);
}
