//! The smallest pair of programs. Run it with `serve`, and in another terminal with no argument.

pub fn main() -> nonic::Result<()> {
    let device = nonic::Device::open()?;
    if std::env::args().any(|argument| argument == "serve") {
        let mut connection = device.listen("127.0.0.1:7471")?.accept()?;
        while let Some(message) = connection.receive()? {
            connection.send(&message.to_ascii_uppercase())?;
        }
    } else {
        let mut connection = device.connect("127.0.0.1:7471")?;
        connection.send(b"hello")?;
        if let Some(reply) = connection.receive()? {
            println!("{}", String::from_utf8_lossy(&reply));
        }
    }
    Ok(())
}
