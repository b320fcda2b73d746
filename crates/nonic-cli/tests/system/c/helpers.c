/* Prints the answers of the functions that need no device. */
#include <rdma/rdma_cma.h>
#include <stdio.h>

/* Exported, but declared in no installed header. */
const char *ibv_get_sysfs_path(void);
int ibv_read_sysfs_file(const char *folder, const char *file, char *buffer, size_t size);
typedef void copier(void *to, void *from);
copier ibv_copy_ah_attr_from_kern, ibv_copy_qp_attr_from_kern;
copier ibv_copy_path_rec_from_kern, ibv_copy_path_rec_to_kern;

static void print_names(int value)
{
	printf("%d: %s, %s, %s\n", value, ibv_wc_status_str(value), ibv_port_state_str(value),
	       ibv_node_type_str(value));
	/* Releases of rdma-core differ on the values just past these. */
	if (value <= IBV_EVENT_WQ_FATAL || value > 30)
		puts(ibv_event_type_str(value));
	if (value <= RDMA_CM_EVENT_TIMEWAIT_EXIT || value > 30)
		puts(rdma_event_str(value));
}

static void print_rate(int code)
{
	int mbps = ibv_rate_to_mbps(code), multiple = ibv_rate_to_mult(code);
	printf("%d: %d %d %d %d\n", code, mbps, multiple, mbps_to_ibv_rate(mbps), mult_to_ibv_rate(multiple));
}

static void print_file(const char *name)
{
	char text[8];
	int length = ibv_read_sysfs_file(".", name, text, sizeof text);
	printf("%s: %d %s\n", name, length, length < 0 ? "" : text);
}

static void print_copy(copier *copy)
{
	_Alignas(8) unsigned char from[200], to[200] = { 0 };
	for (size_t i = 0; i < sizeof from; i++)
		from[i] = i + 1;
	copy(to, from);
	for (size_t i = 0; i < sizeof to; i++)
		printf("%02x", to[i]);
	puts("");
}

int main(void)
{
	for (int value = -2; value < 40; value++) {
		print_names(value);
		print_rate(value);
	}
	puts(ibv_get_sysfs_path());
	print_file("line");
	print_file("bare");
	print_file("fits");
	print_file("long");
	print_file("missing");
	print_copy(ibv_copy_ah_attr_from_kern);
	print_copy(ibv_copy_qp_attr_from_kern);
	print_copy(ibv_copy_path_rec_from_kern);
	print_copy(ibv_copy_path_rec_to_kern);
}
