//! Device memory, and regions over it (ibv_alloc_dm(3)).

use crate::harness::*;

on_every_link![a_region_over_it_serves_every_operation_from_its_offset];
on_one_host![copies_are_of_whole_words_inside_it, a_region_over_it_is_checked];

const ZERO_BASED: Access = EVERY_RIGHT.union(Access::ZERO_BASED);

fn contents(memory: &DeviceMemory, offset: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0xff; length];
    memory.read(offset, &mut bytes).unwrap();
    bytes
}

fn a_region_over_it_serves_every_operation_from_its_offset(bed: &Testbed) {
    let (near, far) = bed.members();
    for size in FEW_SIZES {
        let ((a, b), memory) = (near.pair(&far, Rc), DeviceMemory::new(&far.context, size + 128).unwrap());
        let (region, local) = (Region::over(&b.pd, &memory, 64, size, ZERO_BASED).unwrap(), a.buffer(size));
        let (sge, remote) = (
            Sge { address: 0, length: size as u32, key: region.local_key() },
            Remote { address: 0, key: region.remote_key() },
        );
        a.run(write([local.all()], remote));
        assert_same(&contents(&memory, 0, size + 128), &[vec![0; 64], local.bytes(), vec![0; 64]].concat());

        let bytes = noise(size);
        memory.write(64, &bytes).unwrap();
        a.receive(0, [local.all()]);
        b.run(send([sge]));
        a.received();
        local.assert_gained(0, &bytes);
        a.store_word(remote, 40);
        a.run(fetch_add(local.sge(0, 8), remote, 2));
        assert_eq!(contents(&memory, 64, 8), 42u64.to_ne_bytes());

        // The region keeps the memory.
        drop(memory);
        a.run(read([local.all()], remote));
        local.assert_gained(0, &42u64.to_ne_bytes());
        a.assert_ends(write([local.all()], Remote { address: 1, ..remote }), Status::RemoteAccess);
    }
}

fn copies_are_of_whole_words_inside_it(bed: &Testbed) {
    let member = bed.member();
    for length in [0, limits::DEVICE_MEMORY_BYTES + 1] {
        assert_refused(DeviceMemory::new(&member.context, length), Errno::INVAL);
    }
    let memory = DeviceMemory::new(&member.context, 20).unwrap();
    let refused =
        [(2, 4, Errno::INVAL), (0, 6, Errno::INVAL), (20, 4, Errno::FAULT), (u64::MAX - 3, 8, Errno::FAULT)];
    for (offset, length, errno) in refused {
        assert_refused(memory.write(offset, &noise(length)), errno);
        assert_refused(memory.read(offset, &mut noise(length)), errno);
    }
    memory.write(16, &[7; 4]).unwrap();
    assert_eq!(contents(&memory, 0, 20), [&[0; 16][..], &[7; 4]].concat());
}

fn a_region_over_it_is_checked(bed: &Testbed) {
    let member = bed.member();
    let memory = DeviceMemory::new(&member.context, 64).unwrap();
    let over = |pd, offset, length, access| Region::over(pd, &memory, offset, length, access);
    for access in [EVERY_RIGHT, ZERO_BASED | Access::ON_DEMAND, Access::ZERO_BASED | Access::REMOTE_WRITE] {
        assert_refused(over(&member.pd, 0, 64, access), Errno::INVAL);
    }
    for (offset, length) in [(1, 64), (u64::MAX, 2), (68, 0)] {
        assert_refused(over(&member.pd, offset, length, ZERO_BASED), Errno::INVAL);
    }
    let stranger = member.with_other_context();
    assert_refused(over(&stranger.pd, 0, 64, ZERO_BASED), Errno::INVAL);
    assert_eq!(over(&member.pd, 0, 0, ZERO_BASED).unwrap().length(), 0);
    let region = over(&member.pd, 0, 64, ZERO_BASED).unwrap();
    assert_refused(reregister(&region, Reregistration::default()), Errno::INVAL);
}
