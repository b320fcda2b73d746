//! RDMA without the NIC: an RDMA device in user space.

pub mod settings;
