//! Parent domains, thread domains and the caller's allocator (ibv_alloc_parent_domain(3)).

use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use crate::harness::Resource::{CompletionQueue, ReceiveQueue, SendQueue, SharedReceiveQueue};
use crate::harness::Status::Success;
use crate::harness::*;

on_every_link![queues_work_in_lent_memory_and_give_it_all_back, a_parent_stands_for_its_pd];

on_one_host![
    a_resize_moves_the_entries_and_returns_the_loan_that_is_left,
    a_failing_allocator_fails_the_call_and_loses_nothing,
    an_allocator_may_leave_it_to_the_device,
    domains_that_do_not_belong_together_are_refused,
];

#[derive(Default)]
struct Ledger {
    lent: Vec<Resource>,
    refused: Option<Resource>,
    abstains: bool,
}

#[derive(Clone, Default)]
struct Lender(Arc<Mutex<Ledger>>);

struct Block(NonNull<u8>, Layout, Resource, Lender);

// SAFETY: each block is allocated with the size and alignment asked for.
unsafe impl Allocator for Lender {
    fn lend(&self, bytes: usize, alignment: usize, resource: Resource) -> Result<Option<Box<dyn Loan>>> {
        let (mut ledger, layout) =
            (self.0.lock().unwrap(), Layout::from_size_align(bytes, alignment).unwrap());
        assert!(bytes > 0);
        if ledger.refused == Some(resource) {
            return Err(Error::new(Errno::NOMEM, "the case says so"));
        }
        if ledger.abstains {
            return Ok(None);
        }
        ledger.lent.push(resource);
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) }).unwrap();
        Ok(Some(Box::new(Block(start, layout, resource, self.clone()))))
    }
}

// SAFETY: it owns its allocation.
unsafe impl Send for Block {}

// SAFETY: likewise.
unsafe impl Loan for Block {
    fn start(&self) -> NonNull<u8> {
        self.0
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let lent = &mut self.3.0.lock().unwrap().lent;
        lent.remove(lent.iter().position(|resource| *resource == self.2).unwrap());
        // SAFETY: it was allocated with this layout. The scribble shows up any later use.
        unsafe {
            self.0.write_bytes(0xdb, self.1.size());
            alloc::dealloc(self.0.as_ptr(), self.1);
        }
    }
}

impl Lender {
    fn parent_of(&self, member: &Member) -> Member {
        let thread_domain = Some(ThreadDomain::new(&member.context).unwrap());
        let options = ParentOptions { thread_domain, allocator: Some(Arc::new(self.clone())) };
        Member { pd: member.pd.parent(options).unwrap(), ..member.clone() }
    }

    #[track_caller]
    fn assert_lent(&self, expected: &[Resource]) {
        let mut lent = self.0.lock().unwrap().lent.clone();
        lent.sort_by_key(|resource| *resource as u8);
        assert_eq!(lent, expected);
    }
}

fn cq_under(parent: &Member, capacity: u32) -> Result<Arc<Cq>> {
    Cq::new(
        &parent.context,
        CqOptions { capacity, parent_domain: Some(parent.pd.clone()), ..CqOptions::default() },
    )
}

/// A sender, and a QP whose SRQ and CQ are under `parent` and have four places each.
fn fed_pair(parent: &Member, near: &Member) -> (Endpoint, Endpoint, Arc<Srq>) {
    let srq = Srq::new(&parent.pd, 4, 1, cookie()).unwrap();
    let fed = parent.endpoint_with(Rc, |options| {
        (options.srq, options.receive_cq) = (Some(srq.clone()), cq_under(parent, 4).unwrap())
    });
    let (a, b) = connect(near.endpoint(Rc), fed);
    (a, b, srq)
}

fn queues_work_in_lent_memory_and_give_it_all_back(bed: &Testbed) {
    let (lender, (near, far)) = (Lender::default(), bed.members());
    let (a, b, srq) = fed_pair(&lender.parent_of(&far), &lender.parent_of(&near));
    let loans = [SendQueue, SendQueue, ReceiveQueue, SharedReceiveQueue, CompletionQueue];
    lender.assert_lent(&loans);
    for id in 0..2 * u64::from(DEPTH) {
        srq.post(id, &[]).unwrap();
        a.run(send([]));
        assert_eq!(b.received().id, id);
    }
    [&a, &b].iter().for_each(|end| end.move_to(State::Reset));
    let (a, b) = connect(a, b);
    b.assert_reaches(&a);
    lender.assert_lent(&loans);
    a.post(send([]));
    drop((a, b, srq));
    lender.assert_lent(&[]);
}

fn a_parent_stands_for_its_pd(bed: &Testbed) {
    let (near, far) = bed.members();
    let parent = Lender::default().parent_of(&far);
    for (of_qp, of_memory) in [(&parent, &far), (&far, &parent)] {
        let ((a, _b), source, exposed) = (near.pair(of_qp, Rc), near.buffer(64), of_memory.buffer(64));
        a.run(write([source.all()], exposed.remote(0)));
        exposed.assert_gained(0, &source.bytes());
        let foreign = Lender::default().parent_of(&far.with_other_pd()).buffer(64);
        a.assert_ends(write([source.all()], foreign.remote(0)), Status::RemoteAccess);
    }
}

/// Grows both queues while each holds entries, and then fills them.
fn assert_resizes(a: &Endpoint, b: &Endpoint, srq: &Srq) {
    (0..4).for_each(|id| srq.post(id, &[]).unwrap());
    (0..2).for_each(|_| _ = a.run(send([])));
    assert_refused(srq.modify(Some(1), None), Errno::INVAL);
    // A verdict comes before its completion, and the QP's lock covers both.
    assert_eq!(b.state(), State::Rts);
    assert_refused(b.receive_cq().resize(1), Errno::INVAL);
    srq.modify(Some(40), None).unwrap();
    b.receive_cq().resize(40).unwrap();
    (4..40).for_each(|id| srq.post(id, &[]).unwrap());
    (2..40).for_each(|_| _ = a.run(send([])));
    b.assert_receives(all(0..40, Success));
}

fn a_resize_moves_the_entries_and_returns_the_loan_that_is_left(bed: &Testbed) {
    let (lender, (near, far)) = (Lender::default(), bed.members());
    let (a, b, srq) = fed_pair(&lender.parent_of(&far), &near);
    assert_resizes(&a, &b, &srq);
    lender.assert_lent(&[SendQueue, SharedReceiveQueue, CompletionQueue]);
    drop((b, srq));
    lender.assert_lent(&[]);
}

fn a_failing_allocator_fails_the_call_and_loses_nothing(bed: &Testbed) {
    let lender = Lender::default();
    let (parent, refuse) =
        (lender.parent_of(&bed.member()), |resource| lender.0.lock().unwrap().refused = Some(resource));
    for resource in [SendQueue, ReceiveQueue] {
        refuse(resource);
        assert_refused(Qp::new(&parent.pd, parent.qp_options(Rc)), Errno::NOMEM);
        lender.assert_lent(&[]);
    }
    let (cq, srq) = (cq_under(&parent, 4).unwrap(), Srq::new(&parent.pd, 4, 1, cookie()).unwrap());
    refuse(CompletionQueue);
    assert_refused(cq_under(&parent, 4), Errno::NOMEM);
    assert_refused(cq.resize(8), Errno::NOMEM);
    refuse(SharedReceiveQueue);
    assert_refused(Srq::new(&parent.pd, 4, 1, cookie()), Errno::NOMEM);
    assert_refused(srq.modify(Some(8), None), Errno::NOMEM);
    assert_eq!(srq.query().unwrap().depth, 4);
    lender.assert_lent(&[SharedReceiveQueue, CompletionQueue]);
}

fn an_allocator_may_leave_it_to_the_device(bed: &Testbed) {
    let (lender, (near, far)) = (Lender::default(), bed.members());
    let parent = lender.parent_of(&far);
    // The first pair outgrows its loans, and the second never has any.
    for _ in 0..2 {
        let (a, b, srq) = fed_pair(&parent, &near);
        lender.0.lock().unwrap().abstains = true;
        assert_resizes(&a, &b, &srq);
        drop((b, srq));
        lender.assert_lent(&[]);
    }
}

fn domains_that_do_not_belong_together_are_refused(bed: &Testbed) {
    let member = bed.member();
    let (parent, other) = (Lender::default().parent_of(&member), member.with_other_context());
    assert_refused(parent.pd.parent(ParentOptions::default()), Errno::INVAL);
    let thread_domain = Some(ThreadDomain::new(&other.context).unwrap());
    assert_refused(member.pd.parent(ParentOptions { thread_domain, allocator: None }), Errno::INVAL);
    assert_refused(cq_under(&member, 1), Errno::INVAL);
    assert_refused(cq_under(&Member { pd: parent.pd, ..other }, 1), Errno::INVAL);
}
