//! Half of a polled round trip of two bytes, measured as `ib_send_lat` measures it.
//!
//! Start `latency serve LEVEL ADDRESS:PORT`, then `latency call LEVEL ADDRESS:PORT [ROUNDS]`. The
//! level is `queue-pair` or `connection`.

use std::error::Error;
use std::process::ExitCode;
use std::time::Instant;

use nonic::{
    Buffer, Completion, Connection, Device, Dispatcher, ErrorKind, Event, EventKinds, QueuePair,
    QueuePairOptions, Work,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: latency serve|call queue-pair|connection ADDRESS:PORT [ROUNDS]";
const MESSAGE: &[u8] = b"hi";
const RECEIVES: usize = 16;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let outcome = run(&arguments.iter().map(String::as_str).collect::<Vec<_>>());
    outcome
        .inspect_err(|error| eprintln!("latency: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

pub fn run(arguments: &[&str]) -> Result<()> {
    let rounds = arguments.get(3).map_or(Ok(1_000_000), |rounds| rounds.parse()).map_err(|_| USAGE)?;
    match arguments {
        ["serve", "queue-pair", address] => Polled::new()?.accept(address)?.answer(),
        ["serve", "connection", address] => answer(accept(address)?),
        ["call", "queue-pair", address, ..] => {
            let mut end = Polled::new()?.connect(address)?;
            end.post()?;
            measure(rounds, || end.ask_again())
        }
        ["call", "connection", address, ..] => {
            let mut connection = Device::open()?.connect(address)?;
            measure(rounds, || ask(&mut connection))
        }
        _ => Err(USAGE.into()),
    }
}

fn measure(rounds: usize, mut round_trip: impl FnMut() -> Result<()>) -> Result<()> {
    let mut starts = vec![Instant::now(); rounds.max(1) + 1];
    for start in &mut starts {
        *start = Instant::now();
        round_trip()?;
    }
    let mut halves: Vec<f64> =
        starts.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64() * 5e5).collect();
    halves.sort_by(f64::total_cmp);
    let [least, typical, slow] = [0, 50, 99].map(|percent| halves[halves.len() * percent / 100]);
    println!("half a round trip: least {least:.3} us, typical {typical:.3} us, 99% {slow:.3} us");
    Ok(())
}

fn accept(address: &str) -> Result<Connection> {
    let mut listener = Device::open()?.listen(address)?;
    println!("listening at {}", listener.local_address());
    Ok(listener.accept()?)
}

fn ask(connection: &mut Connection) -> Result<()> {
    connection.send(MESSAGE)?;
    connection.receive()?.map(drop).ok_or_else(|| "the server has gone".into())
}

fn answer(mut connection: Connection) -> Result<()> {
    while let Some(message) = connection.receive()? {
        connection.send(&message)?;
    }
    Ok(())
}

/// Like `ib_send_lat`, it has a completion queue for each direction, and waits for each send.
struct Polled {
    queue_pair: QueuePair,
    sends: Dispatcher,
    receives: Dispatcher,
    control: Dispatcher,
    outgoing: Option<Buffer>,
}

impl Polled {
    fn new() -> Result<Self> {
        let device = Device::open()?;
        let (sends, receives) =
            (device.dispatcher(EventKinds::COMPLETIONS, 1)?, device.dispatcher(EventKinds::COMPLETIONS, 1)?);
        let control = device.dispatcher(EventKinds::REQUESTS | EventKinds::CONNECTIONS, 4)?;
        let options =
            QueuePairOptions::new(&sends).receive_dispatcher(&receives).connection_dispatcher(&control);
        let queue_pair = device.domain().queue_pair(&options)?;
        let mut buffers = device.domain().buffers(RECEIVES + 1, MESSAGE.len())?;
        let outgoing = buffers.pop();
        buffers.into_iter().try_for_each(|buffer| queue_pair.post_receive(buffer, 0))?;
        Ok(Self { queue_pair, sends, receives, control, outgoing })
    }

    fn accept(self, address: &str) -> Result<Self> {
        let point = self.queue_pair.domain().device().service_point(address, &self.control)?;
        println!("listening at {}", point.local_address());
        self.await_connection()
    }

    fn connect(self, address: &str) -> Result<Self> {
        self.queue_pair.connect(address.parse()?, &[], None)?;
        self.await_connection()
    }

    fn await_connection(self) -> Result<Self> {
        loop {
            match self.control.wait(None)? {
                Event::Request(request) => request.accept_on(&self.queue_pair, &[])?,
                Event::Ended { cause, .. } => return Err(cause.into()),
                _ => return Ok(self),
            }
        }
    }

    /// It ends with the post, so that the clock is read while the message is on its way.
    fn ask_again(&mut self) -> Result<()> {
        self.await_send()?;
        self.queue_pair.post_receive(spin(&self.receives)?.into_buffer(), 0)?;
        self.post()
    }

    fn answer(mut self) -> Result<()> {
        loop {
            let received = match spin(&self.receives) {
                Err(error) if error.kind() == ErrorKind::Disconnected => return Ok(()),
                received => received?,
            };
            self.queue_pair.post_receive(received.into_buffer(), 0)?;
            self.post()?;
            match self.await_send() {
                Err(error) if error.kind() == ErrorKind::Disconnected => return Ok(()),
                sent => sent?,
            }
        }
    }

    fn post(&mut self) -> Result<()> {
        Ok(self.queue_pair.post(Work::send(self.outgoing.take().ok_or("an earlier send failed")?))?)
    }

    fn await_send(&mut self) -> nonic::Result<()> {
        self.outgoing = Some(spin(&self.sends)?.into_buffer());
        Ok(())
    }
}

fn spin(dispatcher: &Dispatcher) -> nonic::Result<Completion> {
    loop {
        if let Some(Event::Completion(completion)) = dispatcher.dequeue()? {
            return completion.result().map(|_| completion);
        }
    }
}
