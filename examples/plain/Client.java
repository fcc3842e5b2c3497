// Casts a matrix to float8, its rows split over the workers. Needs only JeroMQ and msgpack-core.
//
//     java -cp /usr/share/java/jeromq.jar:/usr/share/java/msgpack-core.jar Client.java

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.HexFormat;
import org.msgpack.core.MessageBufferPacker;
import org.msgpack.core.MessagePack;
import org.msgpack.value.Value;
import org.msgpack.value.ValueFactory;
import org.zeromq.ZMQ;

public class Client {
    static byte[] request() throws IOException {
        MessageBufferPacker to = MessagePack.newDefaultBufferPacker();
        to.packMapHeader(5);
        to.packString("actor").packString("tensor");
        to.packString("op").packString("to_float8_dynamic");
        to.packString("args").packMapHeader(2);
        to.packString("x").packMapHeader(3);
        to.packString("dtype").packString("float32");
        to.packString("shape").packArrayHeader(2).packInt(8).packInt(4);
        to.packString("data").packInt(1); // the frame after this one
        to.packString("block").packArrayHeader(2).packInt(1).packInt(0);
        to.packString("split").packMapHeader(1).packString("x").packInt(0);
        to.packString("join").packInt(0);
        return to.toByteArray();
    }

    static Value get(Value value, String... path) {
        for (String key : path)
            value = value.asMapValue().map().get(ValueFactory.newString(key));
        return value;
    }

    static String hex(Value bytes) {
        return HexFormat.of().formatHex(bytes.asBinaryValue().asByteArray());
    }

    static void fail(Object cause) {
        System.err.println(cause);
        System.exit(1);
    }

    public static void main(String[] args) throws IOException {
        ByteBuffer values = ByteBuffer.allocate(32 * Float.BYTES).order(ByteOrder.LITTLE_ENDIAN);
        for (int i = 0; i < 32; i++)
            values.putFloat((i - 10) / 4f);

        ZMQ.Context context = ZMQ.context(1);
        ZMQ.Socket socket = context.socket(ZMQ.REQ);
        socket.setReceiveTimeOut(10_000);
        socket.setLinger(0);
        socket.connect(args.length > 0 ? args[0] : "tcp://127.0.0.1:5570");
        socket.send(request(), ZMQ.SNDMORE);
        socket.send(values.array(), 0);
        byte[] frame = socket.recv(0);
        socket.close();
        context.term();

        if (frame == null)
            fail("no reply");
        Value reply = MessagePack.newDefaultUnpacker(frame).unpackValue();
        if (!get(reply, "ok").asBooleanValue().getBoolean())
            fail(get(reply, "error", "message"));
        System.out.println("data " + hex(get(reply, "result", "data")));
        System.out.println("scale " + hex(get(reply, "result", "scale", "data")));
    }
}
