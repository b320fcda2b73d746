//! Errors carry the device's explanations.

use crate::support::*;

#[track_caller]
fn assert_says(error: &Error, phrases: &[&str]) {
    assert!(phrases.iter().all(|phrase| error.to_string().contains(phrase)), "{error}");
}

#[test]
fn a_failed_request_says_as_much_as_its_side_knows() {
    let causes = ["lacks IBV_ACCESS_REMOTE_WRITE", "a NAK does not say why. Possible causes: rkey"];
    for ((near, far, address), cause) in each_link().into_iter().zip(causes) {
        let (mut active, mut passive) = join(&near, &far, &address, &ConnectionOptions::new());
        let region = passive.domain().region(8, Access::READ).unwrap();
        let error = active.write(holding(active.domain(), b"one"), region.remote()).unwrap_err().into();
        assert_says(&error, &["RDMA WRITE failed with REM_ACCESS_ERR at QP 0x", cause]);
        let error = passive.receive().err().unwrap();
        assert_says(&error, &["IBV_EVENT_QP_ACCESS_ERR on an RDMA WRITE from QP 0x", causes[0]]);
    }
}

#[test]
fn a_flushed_request_names_the_failure_before_it() {
    let device = Device::private().unwrap();
    let (events, domain) = (device.dispatcher(EventKinds::COMPLETIONS, 4).unwrap(), device.domain());
    let [here, there] = [(); 2].map(|()| domain.queue_pair(&QueuePairOptions::new(&events)).unwrap());
    here.connect_by_hand(&there.address().unwrap()).unwrap();
    there.connect_by_hand(&here.address().unwrap()).unwrap();
    there.post_receive(domain.buffer(2).unwrap(), 1).unwrap();
    there.post_receive(domain.buffer(2).unwrap(), 2).unwrap();
    here.post(Work::send(holding(&domain, b"one")).token(0)).unwrap();
    let mut completions = [(); 3].map(|()| completion(&events));
    completions.sort_by_key(Completion::token);
    drop((here, there));
    let starts =
        ["SEND failed with REM_INV_REQ_ERR", "receive failed with LOC_LEN_ERR", "ended before the request"];
    for (completion, start) in completions.iter().zip(starts) {
        assert_says(
            &completion.result().unwrap_err(),
            &[start, "room for 2 bytes, and the message has 3 bytes"],
        );
        assert_eq!((completion.source(), completion.immediate()), (None, None));
    }
}

#[test]
fn a_connection_that_fails_says_where_nobody_listens() {
    let error = Device::private().unwrap().connect("127.0.0.1:7471").err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Rejected);
    assert_says(&error, &["127.0.0.1:7471", "nobody listens there on port 7471"]);
}
