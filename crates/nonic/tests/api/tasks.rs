//! The `async` forms. Each test has one thread, so a call that blocked would hang.

use std::task::{Context, Waker};

use crate::support::*;

async fn connected(options: &ConnectionOptions) -> (Connection, Connection) {
    let device = Device::private().unwrap();
    let mut listener = device.listen(ANY_PORT).unwrap();
    let address = listener.local_address();
    tokio::try_join!(device.connect_async(address, options), listener.accept_async()).unwrap()
}

#[tokio::test]
async fn every_operation_works_in_a_spawned_task() {
    let (mut active, mut passive) = connected(&ConnectionOptions::new()).await;
    let region = passive.domain().region(16, Access::READ | Access::WRITE | Access::ATOMIC).unwrap();
    let remote = region.remote();
    let echo = tokio::spawn(async move {
        while let Some(message) = passive.receive_async().await? {
            passive.send_async(&message).await?;
        }
        Ok::<_, Error>(())
    });
    for number in 0..100 {
        active.send_async(&[number]).await.unwrap();
        assert_eq!(*active.receive_async().await.unwrap().unwrap(), [number]);
    }
    let buffer = active.write_async(holding(active.domain(), &5u64.to_ne_bytes()), remote).await.unwrap();
    assert_eq!(active.fetch_add_async(remote, 1).await.unwrap(), 5);
    assert_eq!(active.compare_swap_async(remote, 6, 7).await.unwrap(), 6);
    assert_eq!(*active.read_async(buffer, remote).await.unwrap(), 7u64.to_ne_bytes());
    active.disconnect().unwrap();
    echo.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_future_that_is_dropped_or_forgotten_leaves_the_connection_whole() {
    let (mut active, mut passive) = connected(&ConnectionOptions::new().receive_depth(1)).await;
    let mut idle = Context::from_waker(Waker::noop());
    assert!(tokio::time::timeout(BRIEFLY.unwrap(), active.receive_async()).await.is_err());
    passive.send_async(b"fills the queue").await.unwrap();
    for is_forgotten in [false, true] {
        let mut stuck =
            Box::pin(passive.execute_async(Work::send(holding(active.domain(), &pattern(30_000)))));
        assert!(stuck.as_mut().poll(&mut idle).is_pending());
        if is_forgotten {
            std::mem::forget(stuck)
        } else {
            drop(stuck)
        }
        assert_eq!(&*active.receive_async().await.unwrap().unwrap(), b"fills the queue");
        assert_eq!(*active.receive_async().await.unwrap().unwrap(), pattern(30_000));
        passive.send_async(b"fills the queue").await.unwrap();
    }
}

#[tokio::test]
async fn aborting_the_device_wakes_a_task() {
    let device = Device::private().unwrap();
    let dispatcher = device.dispatcher(EventKinds::SOFTWARE, 1).unwrap();
    let (outcome, ()) = tokio::join!(dispatcher.wait_async(), async { device.abort() });
    assert_eq!(kind(outcome), ErrorKind::Closed);
}

#[tokio::test]
async fn a_stream_is_read_and_written_by_separate_tasks_at_once() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, split};

    for (near, far, address) in each_link_that_connects() {
        let mut listener = far.listen(address).unwrap();
        let calling = near.connect_stream_async(listener.local_address());
        let answering = async { listener.request_async().await?.accept_stream() };
        let (active, passive) = tokio::try_join!(calling, answering).unwrap();
        let ((mut replies, mut questions), (mut from, mut to)) = (split(active), split(passive));
        let echo = tokio::spawn(async move { copy(&mut from, &mut to).await.and(to.shutdown().await) });
        let writer = tokio::spawn(async move {
            questions.write_all(&pattern(8 << 20)).await.and(questions.shutdown().await)
        });
        let mut back = Vec::new();
        tokio::time::timeout(PATIENCE.unwrap(), replies.read_to_end(&mut back)).await.unwrap().unwrap();
        assert!(back == pattern(8 << 20));
        echo.await.unwrap().and(writer.await.unwrap()).unwrap();
    }
}
