/* Names each device, and each of its attributes on which sysfs and the verbs differ. */
#include <endian.h>
#include <infiniband/verbs.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *ibv_get_sysfs_path(void);
int ibv_read_sysfs_file(const char *folder, const char *file, char *buffer, size_t size);

static void compare(const char *folder, const char *file, const char *format, ...)
{
	char expected[128], found[128] = "nothing";
	va_list values;
	va_start(values, format);
	vsnprintf(expected, sizeof expected, format, values);
	va_end(values);
	ibv_read_sysfs_file(folder, file, found, sizeof found);
	if (strcmp(found, expected))
		printf("%s/%s is %s, not %s\n", folder, file, found, expected);
}

static void compare_groups(const char *folder, const char *file, const void *value, int size)
{
	char text[48], *end = text;
	for (int i = 0; i < size; i++)
		end += sprintf(end, i && i % 2 == 0 ? ":%02x" : "%02x", ((const unsigned char *)value)[i]);
	compare(folder, file, "%s", text);
}

static void compare_port(struct ibv_context *context, int number)
{
	char folder[512], file[64];
	struct ibv_port_attr port;
	ibv_query_port(context, number, &port);
	int is_up = port.state == IBV_PORT_ACTIVE, is_roce = port.link_layer == IBV_LINK_LAYER_ETHERNET;
	sprintf(folder, "%s/class/infiniband/%s/ports/%d", ibv_get_sysfs_path(), context->device->name, number);
	compare(folder, "state", "%d: %s", port.state, is_up ? "ACTIVE" : "DOWN");
	compare(folder, "link_layer", is_roce ? "Ethernet" : "InfiniBand");
	compare(folder, "rate", port.active_width == 2 && port.active_speed == 32 ? "100 Gb/sec (4X EDR)" : "another");
	compare(folder, "lid", "0x%x", port.lid);
	compare(folder, "sm_lid", "0x%x", port.sm_lid);
	compare(folder, "lid_mask_count", "%d", port.lmc);
	compare(folder, "cap_mask", "0x%08x", port.port_cap_flags);
	for (int i = 0; i < port.pkey_tbl_len; i++) {
		__be16 key;
		ibv_query_pkey(context, number, i, &key);
		sprintf(file, "pkeys/%d", i);
		compare(folder, file, "0x%04x", be16toh(key));
	}
	for (int i = 0; i < port.gid_tbl_len; i++) {
		union ibv_gid gid;
		struct ibv_gid_entry entry;
		ibv_query_gid(context, number, i, &gid);
		sprintf(file, "gids/%d", i);
		compare_groups(folder, file, &gid, sizeof gid);
		int is_empty = ibv_query_gid_ex(context, number, i, &entry, 0);
		sprintf(file, "gid_attrs/types/%d", i);
		compare(folder, file, is_empty ? "nothing" : is_roce ? "RoCE v2" : "IB/RoCE v1");
	}
}

int main(void)
{
	for (struct ibv_device **device = ibv_get_device_list(NULL); *device; device++) {
		struct ibv_context *context = ibv_open_device(*device);
		struct ibv_device_attr attributes;
		ibv_query_device(context, &attributes);
		printf("%s has %d\n", (*device)->name, attributes.phys_port_cnt);
		compare((*device)->dev_path, "ibdev", "%s", (*device)->name);
		compare((*device)->ibdev_path, "fw_ver", "%s", attributes.fw_ver);
		compare_groups((*device)->ibdev_path, "node_guid", &attributes.node_guid, 8);
		compare_groups((*device)->ibdev_path, "sys_image_guid", &attributes.sys_image_guid, 8);
		for (int number = 1; number <= attributes.phys_port_cnt; number++)
			compare_port(context, number);
	}
}
