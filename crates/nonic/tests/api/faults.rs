use crate::support::*;

#[test]
fn a_test_can_break_one_request_of_a_running_connection() {
    for (near, far, address) in each_link() {
        let (mut active, mut passive) = join(&near, &far, &address, &ConnectionOptions::new());
        let region = far.domain().region(8, Access::READ).unwrap();
        near.set_faults("Fail = read : rem_access_err @ 2").unwrap();
        assert_eq!([near.faults().unwrap(), far.faults().unwrap()], ["fail=read:rem_access_err@2", "off"]);
        active.send(b"unharmed").unwrap();
        assert_eq!(&passive.receive().unwrap().unwrap()[..], b"unharmed");
        let mut read = || active.read(near.domain().buffer(8).unwrap(), region.remote()).map(drop);
        read().unwrap();
        assert_eq!(Error::from(read().unwrap_err()).kind(), ErrorKind::RemoteAccess);
    }
}

#[test]
fn a_seed_that_was_chosen_can_be_read_back() {
    let fabric = DeviceOptions::private();
    let (first, second) = (fabric.open().unwrap(), fabric.open().unwrap());
    first.set_fabric_faults("drop=1%").unwrap();
    let seed = second.faults().unwrap().strip_prefix("drop=1%,seed=").map(str::parse::<u64>);
    assert!(matches!(seed, Some(Ok(_))), "{seed:?}");
    assert_eq!(first.faults().unwrap(), second.faults().unwrap());
}

#[test]
fn a_bad_specification_or_path_is_refused_and_changes_nothing() {
    let error = DeviceOptions::private().faults("dorp=2%").open().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert_eq!(error.to_string(), r#""dorp" is not a fault: the nearest is drop"#);
    let error = DeviceOptions::private().capture("/no/such/folder/a.pcapng").open().unwrap_err();
    assert!(
        error.to_string().starts_with(r#"cannot open the capture "/no/such/folder/a.pcapng""#),
        "{error}"
    );

    let device = DeviceOptions::private().faults("delay=1ms").open().unwrap();
    assert_eq!(device.set_faults("delay=1").unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(device.faults().unwrap(), "delay=1ms");
}

#[test]
fn a_capture_has_each_message_once_and_begins_empty() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("both.pcapng");
    std::fs::write(&path, "\n\r\r\n from the last run").unwrap();
    let fabric = DeviceOptions::private().capture(&path);
    let (near, far) = (fabric.open().unwrap(), fabric.open().unwrap());
    let (mut active, mut passive) = join(&near, &far, ANY_PORT, &ConnectionOptions::new());
    active.send(b"look for this").unwrap();
    passive.receive().unwrap();
    let bytes = std::fs::read(&path).unwrap();
    let count = |text: &[u8]| bytes.windows(text.len()).filter(|window| *window == text).count();
    assert_eq!((count(b"look for this"), count(b"last run")), (1, 0));
}
