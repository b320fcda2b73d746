//! Protection domains, and the parent domains that add a thread domain or an allocator to one.

use std::sync::Arc;

use nonic_os::deque::Deque;
pub use nonic_os::deque::Loan;
use nonic_proto::fault::Call;

use super::context::Context;
use super::users::{User, is_at};
use crate::error::{Result, require};
use crate::node::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PdNumber(pub u32);

/// The QPs and memory that may be used together.
pub struct Pd {
    context: Arc<Context>,
    number: PdNumber,
    /// A parent domain stands for this one, and has its number.
    protection: Option<Arc<Pd>>,
    extras: ParentOptions,
}

#[derive(Clone, Default)]
pub struct ParentOptions {
    pub thread_domain: Option<Arc<ThreadDomain>>,
    pub allocator: Option<Arc<dyn Allocator>>,
}

/// A promise that one thread at a time uses the objects made under it.
pub struct ThreadDomain(Arc<Context>);

/// Gives the memory that queues keep their entries in. It is called, and gets each loan back, only
/// on a thread that is making, resizing or destroying the queue.
///
/// # Safety
///
/// A loan has the size and alignment asked for.
pub unsafe trait Allocator: Send + Sync {
    /// None leaves it to the device.
    fn lend(&self, bytes: usize, alignment: usize, resource: Resource) -> Result<Option<Box<dyn Loan>>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    SendQueue = 1,
    ReceiveQueue = 2,
    SharedReceiveQueue = 3,
    CompletionQueue = 4,
}

/// Lent memory, with how many `T`s it has room for.
pub(crate) struct Room<T>(Box<dyn Loan>, usize, std::marker::PhantomData<T>);

impl ThreadDomain {
    pub fn new(context: &Arc<Context>) -> Result<Arc<Self>> {
        context.device().check_usable().map(|()| Arc::new(Self(context.clone())))
    }
}

impl Pd {
    pub fn new(context: &Arc<Context>) -> Result<Arc<Self>> {
        context.device().check_usable()?;
        context.node().tap.check(Call::AllocPd)?;
        let number = PdNumber(context.node().take_id(|node| &node.pds)?);
        Ok(Arc::new(Self {
            context: context.clone(),
            number,
            protection: None,
            extras: ParentOptions::default(),
        }))
    }

    /// A parent domain, which can be used wherever this one can.
    pub fn parent(self: &Arc<Self>, extras: ParentOptions) -> Result<Arc<Self>> {
        self.context.device().check_usable()?;
        require(!self.is_parent(), "a parent domain cannot be made of another")?;
        let is_own = extras.thread_domain.as_ref().is_none_or(|domain| Arc::ptr_eq(&domain.0, &self.context));
        require(is_own, "the thread domain belongs to another context")?;
        Ok(Arc::new(Self {
            context: self.context.clone(),
            number: self.number,
            protection: Some(self.clone()),
            extras,
        }))
    }

    pub fn is_parent(&self) -> bool {
        self.protection.is_some()
    }

    pub fn has_thread_domain(&self) -> bool {
        self.extras.thread_domain.is_some()
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    pub(crate) fn number(&self) -> PdNumber {
        self.number
    }

    pub(crate) fn node(&self) -> &Arc<Node> {
        self.context.node()
    }

    /// No lock may be held, since this calls the program.
    pub(crate) fn borrow_room<T: Copy>(&self, count: u32, resource: Resource) -> Result<Option<Room<T>>> {
        let Some(allocator) = self.extras.allocator.as_ref().filter(|_| count > 0) else { return Ok(None) };
        let (bytes, alignment) = Deque::<T>::block_for(count as usize);
        let loan = allocator.lend(bytes, alignment.max(64), resource)?;
        Ok(loan.map(|loan| Room(loan, count as usize, std::marker::PhantomData)))
    }

    pub(crate) fn new_queue<T: Copy>(&self, count: u32, resource: Resource) -> Result<Deque<T>> {
        let mut queue = Deque::default();
        self.borrow_room(count, resource)?.map(|room| room.house(&mut queue));
        Ok(queue)
    }
}

impl<T: Copy> Room<T> {
    /// Returns the loan that is left over, which is this one if the queue does not fit.
    pub fn house(self, queue: &mut Deque<T>) -> Option<Box<dyn Loan>> {
        let Self(loan, count, _) = self;
        // SAFETY: the allocator vouches for the block, which was asked for `count` of this type.
        if queue.len() <= count { unsafe { queue.move_into(loan, count) } } else { Some(loan) }
    }
}

impl Drop for Pd {
    fn drop(&mut self) {
        if !self.is_parent() {
            self.node().unless_inherited(|node| node.pds.give_back(self.number.0));
        }
    }
}

impl User for Pd {
    fn uses(&self, address: usize) -> bool {
        is_at(&self.protection, address) || is_at(&self.extras.thread_domain, address)
    }
}
