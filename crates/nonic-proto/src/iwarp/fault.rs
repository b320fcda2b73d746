//! Why a stream is terminated, and how a connection ends.

use std::fmt;

/// What is wrong with the memory that a peer has named.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    UnknownKey,
    OutOfBounds,
    /// The key belongs to another PD, or is bound to another QP.
    ForeignKey,
    Wraps,
    NoRight,
}

/// What a Terminate says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The sender of the Terminate has failed, through no fault of its peer's.
    Local,
    /// The target of a WRITE, or of a READ's response.
    Target(Reach),
    /// The source of a READ, or the word of an atomic.
    Source(Reach),
    RdmapVersion,
    UnexpectedOpcode,
    /// A request that cannot be carried out, such as an atomic that is not aligned.
    BadRequest,
    CannotInvalidate,
    /// The receive that a SEND took names bad memory.
    BadReceive,
    TaggedVersion,
    UnknownQueue,
    /// No receive is posted, or there are more READs and atomics than were agreed.
    NoBuffer,
    OutOfSequence,
    BadOffset,
    TooLong,
    UntaggedVersion,
    BadCrc,
    BadGreeting,
    TooFewReads,
    NoMatchingReady,
    /// One that only another implementation gives.
    Other(u16),
}

impl Fault {
    /// The layer, the type and the code (RFC 5040, 7.2; RFC 5041, 7.2; RFC 5044, 8; RFC 6581, 8).
    const TABLE: [(Self, u16, &str); 27] = [
        (Self::Local, 0x0000, "a QP failed, or was moved to ERR"),
        (Self::Source(Reach::UnknownKey), 0x0100, "a request named a key that is not valid"),
        (Self::Source(Reach::OutOfBounds), 0x0101, "a request went outside its region"),
        (Self::Source(Reach::NoRight), 0x0102, "a request lacked the right to its memory"),
        (Self::Target(Reach::NoRight), 0x0102, "a WRITE lacked the right to its memory"),
        (Self::Source(Reach::ForeignKey), 0x0103, "a request named a key of another PD or QP"),
        (Self::Source(Reach::Wraps), 0x0104, "a request's addresses wrapped round"),
        (Self::RdmapVersion, 0x0205, "the RDMAP version is not 1"),
        (Self::UnexpectedOpcode, 0x0206, "an opcode was unknown or out of place"),
        (Self::BadRequest, 0x0207, "a request was malformed"),
        (Self::CannotInvalidate, 0x0209, "a SEND named a key that cannot be invalidated"),
        (Self::BadReceive, 0x1000, "a receive named bad memory"),
        (Self::Target(Reach::UnknownKey), 0x1100, "a WRITE named a key that is not valid"),
        (Self::Target(Reach::OutOfBounds), 0x1101, "a WRITE went outside its region"),
        (Self::Target(Reach::ForeignKey), 0x1102, "a WRITE named a key of another PD or QP"),
        (Self::Target(Reach::Wraps), 0x1103, "a WRITE's addresses wrapped round"),
        (Self::TaggedVersion, 0x1104, "the DDP version is not 1"),
        (Self::UnknownQueue, 0x1201, "a message was for the wrong DDP queue"),
        (Self::NoBuffer, 0x1202, "a message found no receive posted, or a READ no resources"),
        (Self::OutOfSequence, 0x1203, "a message was out of sequence"),
        (Self::BadOffset, 0x1204, "a segment had the wrong offset"),
        (Self::TooLong, 0x1205, "a message was too long for its receive"),
        (Self::UntaggedVersion, 0x1206, "the DDP version is not 1"),
        (Self::BadCrc, 0x2002, "a frame failed its CRC"),
        (Self::BadGreeting, 0x2004, "an MPA request or reply was not valid"),
        (Self::TooFewReads, 0x2006, "one end wanted more outstanding READs than the other allows"),
        (Self::NoMatchingReady, 0x2007, "the ends have no ready-to-receive message in common"),
    ];

    pub fn from_code(code: u16) -> Self {
        Self::TABLE
            .iter()
            .find(|(_, known, _)| *known == code)
            .map_or(Self::Other(code), |(fault, ..)| *fault)
    }

    /// Four bits of layer, four of type and eight of code.
    pub fn code(self) -> u16 {
        if let Self::Other(code) = self { code } else { self.entry().map_or(0, |(_, code, _)| *code) }
    }

    /// Whether it is a remote protection error of RDMAP's, or a tagged buffer error of DDP's.
    pub fn is_about_memory(self) -> bool {
        matches!(self.code() >> 8, 0x01 | 0x11)
    }

    fn entry(self) -> Option<&'static (Self, u16, &'static str)> {
        Self::TABLE.iter().find(|(known, ..)| *known == self)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (words, [kind, code]) =
            (self.entry().map_or("an error", |entry| entry.2), self.code().to_be_bytes());
        write!(f, "{words} (layer {}, type {}, code {code:#04x})", kind >> 4, kind & 15)
    }
}

/// Why a connection is over, or never came about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// This end disconnected, or let go of its QP.
    Closed,
    /// The peer closed the stream between two frames.
    PeerClosed,
    /// This end found the fault, and has sent a Terminate if it could.
    Terminated(Fault),
    PeerTerminated(Fault),
    /// The stream ended inside a frame, or inside the handshake.
    Cut,
    /// The socket failed with this errno, as it does when the peer resets the connection.
    Lost(i32),
    /// The peer's reply was a rejection.
    Rejected,
    /// The peer's reply demanded markers.
    WantsMarkers,
    /// The peer stayed silent in the handshake.
    TimedOut,
}

impl Ending {
    pub fn is_orderly(self) -> bool {
        matches!(self, Self::Closed | Self::PeerClosed)
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Closed => f.write_str("this end closed the connection"),
            Self::PeerClosed => f.write_str("the peer closed the connection"),
            Self::Terminated(fault) => write!(f, "this end terminated the connection: {fault}"),
            Self::PeerTerminated(fault) => write!(f, "the peer terminated the connection: {fault}"),
            Self::Cut => {
                f.write_str("the peer closed the connection in the middle of a frame or a handshake")
            }
            Self::Lost(errno) => {
                write!(f, "the socket failed: {}", std::io::Error::from_raw_os_error(*errno))
            }
            Self::Rejected => f.write_str("the peer rejected the request"),
            Self::WantsMarkers => f.write_str("the peer demands MPA markers, which are not supported"),
            Self::TimedOut => f.write_str("the peer did not finish the MPA handshake in time"),
        }
    }
}
