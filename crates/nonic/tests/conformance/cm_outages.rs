//! The connection manager while a port is down.

use crate::harness::cm::*;
use crate::harness::*;

on_every_link![
    a_port_that_is_down_resolves_nothing_until_it_is_back,
    a_connection_and_its_listener_outlast_an_outage_in_silence,
    each_step_of_a_connection_waits_for_the_port,
];

fn a_port_that_is_down_resolves_nothing_until_it_is_back(bed: &Testbed) {
    let [near, far] = bed.apart();
    let (listener, id, source) = (far.listener(Rc), near.cm_id(Rc), Some((near.ip(), 0).into()));
    near.edit(Edit::Disable);
    id.resolve_address(source, listener.address()).unwrap();
    expect_event!(id, AddressError(Errno::NETUNREACH));
    near.edit(Edit::Enable);
    id.resolve_address(source, listener.address()).unwrap();
    expect_event!(id, AddressResolved);
    near.edit(Edit::Disable);
    id.resolve_route().unwrap();
    expect_event!(id, RouteError(Errno::NETUNREACH));
    near.edit(Edit::Enable);
    id.resolve_route().unwrap();
    expect_event!(id, RouteResolved);
}

fn a_connection_and_its_listener_outlast_an_outage_in_silence(bed: &Testbed) {
    let [near, far] = bed.apart();
    let listener = far.listener(Rc);
    let (active, passive) = near.connection_from_own_port(&listener);
    far.edit(Edit::Disable);
    far.edit(Edit::Enable);
    assert!(![&listener, &active.id, &passive.id].into_iter().any(CmId::has_event));
    active.qp.assert_reaches(&passive.qp);
    near.connection_from_own_port(&listener);
}

fn each_step_of_a_connection_waits_for_the_port(bed: &Testbed) {
    let [near, far] = bed.apart();
    let listener = far.listener(Rc);
    let active = near.caller_from_own_port(Rc, listener.address()).with_qp(near.endpoint(Rc));
    let is_held_up = |step: &dyn Fn() -> Result<()>, hearer: &CmId| {
        far.edit(Edit::Disable);
        step().unwrap();
        pause();
        assert!(!hearer.has_event());
        far.edit(Edit::Enable);
    };
    is_held_up(&|| active.id.connect(&Parameters::default()), &listener);
    let passive = listener.request().0.with_qp(far.endpoint(Rc));
    // On iWARP only a request and data wait. The rest goes straight into the socket.
    let is_held_up = |step: &dyn Fn() -> Result<()>, hearer| match bed.is_iwarp() {
        true => step().unwrap(),
        false => is_held_up(step, hearer),
    };
    is_held_up(&|| passive.id.accept(&Parameters::default()), &active.id);
    establish(&active.id, &passive.id);
    active.qp.assert_reaches(&passive.qp);
    is_held_up(&|| active.id.disconnect(), &passive.id);
    expect_event!(passive.id, Disconnected);
    passive.id.disconnect().unwrap();
    expect_event!(active.id, Disconnected);
    assert!(!listener.has_event());
}
