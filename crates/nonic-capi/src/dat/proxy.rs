//! A CNO's proxy agent: a function of the consumer's, which is called once, at the next trigger.

use std::sync::Arc;
use std::time::Duration;

use nonic::raw::Errno;
use nonic::raw::dispatch::Notifier;
use nonic_os::sync::Mutex;

use super::Dat;
use super::abi::*;
use super::failure::Outcome;

pub struct Proxy {
    notifier: Arc<Notifier<Dat>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    agent: Option<dat_os_wait_proxy_agent>,
    /// It lasts until it finds a trigger with no agent for it, or the CNO is freed.
    has_thread: bool,
}

impl Proxy {
    pub fn new(notifier: Arc<Notifier<Dat>>) -> Arc<Self> {
        Arc::new(Self { notifier, state: Mutex::default() })
    }

    pub fn agent(&self) -> Option<dat_os_wait_proxy_agent> {
        self.state.lock().agent
    }

    /// An agent with no function dismisses the present one.
    pub fn appoint(self: &Arc<Self>, agent: dat_os_wait_proxy_agent) -> Outcome {
        let (mut state, agent) = (self.state.lock(), agent.proxy_agent_func.map(|_| agent));
        if agent.is_some() && !state.has_thread {
            // Nobody joins it, since the agent may free its CNO, or wait for the thread that does.
            let proxy = self.clone();
            nonic_os::spawn::thread("nonic-dat-agent", move || proxy.serve())?;
            state.has_thread = true;
        }
        state.agent = agent;
        Ok(())
    }

    fn serve(&self) {
        loop {
            // Waiting on the notifier itself would count as a use of the CNO.
            nonic_os::await_readable(&*self.notifier, Duration::MAX);
            let mut state = self.state.lock();
            let fired = state.agent.map(|_| self.notifier.wait(Some(Duration::ZERO)).map_err(Errno::from));
            match fired {
                Some(Ok(evd)) => {
                    let agent = state.agent.take().unwrap_or_default();
                    drop(state);
                    // SAFETY: the consumer gave this function to be called with this value.
                    agent.proxy_agent_func.inspect(|call| unsafe { call(agent.instance_data, evd) });
                }
                Some(Err(Errno::TIMEDOUT)) => {}
                Some(Err(_)) | None => return state.has_thread = false,
            }
        }
    }
}
