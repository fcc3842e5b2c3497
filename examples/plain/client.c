/* Casts a matrix to float8, its rows split over the workers. Needs only libzmq and msgpack-c.
 *
 *     cc client.c $(pkg-config --cflags --libs libzmq msgpack) -o client
 *
 * From version 6 on, pkg-config knows msgpack as msgpack-c. */
#include <msgpack.h>
#include <stdio.h>
#include <string.h>
#include <zmq.h>

enum { ROWS = 8, COLUMNS = 4 };

static void pack_text(msgpack_packer *to, const char *text) {
    msgpack_pack_str_with_body(to, text, strlen(text));
}

static void pack_pair(msgpack_packer *to, const char *key, int first, int second) {
    pack_text(to, key);
    msgpack_pack_array(to, 2);
    msgpack_pack_int(to, first);
    msgpack_pack_int(to, second);
}

static void pack_request(msgpack_packer *to) {
    msgpack_pack_map(to, 5);
    pack_text(to, "actor"), pack_text(to, "tensor");
    pack_text(to, "op"), pack_text(to, "to_float8_dynamic");
    pack_text(to, "args"), msgpack_pack_map(to, 2);
    pack_text(to, "x"), msgpack_pack_map(to, 3);
    pack_text(to, "dtype"), pack_text(to, "float32");
    pack_pair(to, "shape", ROWS, COLUMNS);
    pack_text(to, "data"), msgpack_pack_int(to, 1); /* the frame after this one */
    pack_pair(to, "block", 1, 0);
    pack_text(to, "split"), msgpack_pack_map(to, 1);
    pack_text(to, "x"), msgpack_pack_int(to, 0);
    pack_text(to, "join"), msgpack_pack_int(to, 0);
}

static void send_request(void *socket) {
    float values[ROWS * COLUMNS]; /* the wire is little-endian, as x86 and Arm are */
    for (int i = 0; i < ROWS * COLUMNS; i++)
        values[i] = (float)(i - 10) / 4;
    msgpack_sbuffer map;
    msgpack_packer packer;
    msgpack_sbuffer_init(&map);
    msgpack_packer_init(&packer, &map, msgpack_sbuffer_write);
    pack_request(&packer);
    zmq_send(socket, map.data, map.size, ZMQ_SNDMORE);
    zmq_send(socket, values, sizeof values, 0);
    msgpack_sbuffer_destroy(&map);
}

/* Nil if the key is missing. */
static msgpack_object get(msgpack_object map, const char *key) {
    for (uint32_t i = 0; map.type == MSGPACK_OBJECT_MAP && i < map.via.map.size; i++) {
        msgpack_object_str name = map.via.map.ptr[i].key.via.str;
        if (name.size == strlen(key) && memcmp(name.ptr, key, name.size) == 0)
            return map.via.map.ptr[i].val;
    }
    return (msgpack_object){MSGPACK_OBJECT_NIL};
}

static void print_data(const char *name, msgpack_object tensor) {
    msgpack_object data = get(tensor, "data");
    printf("%s ", name);
    for (uint32_t i = 0; data.type == MSGPACK_OBJECT_BIN && i < data.via.bin.size; i++)
        printf("%02x", (unsigned char)data.via.bin.ptr[i]);
    putchar('\n');
}

static bool print_reply(msgpack_object reply) {
    msgpack_object message = get(get(reply, "error"), "message"), result = get(reply, "result");
    if (message.type == MSGPACK_OBJECT_STR) {
        fprintf(stderr, "%.*s\n", (int)message.via.str.size, message.via.str.ptr);
        return false;
    }
    print_data("data", result);
    print_data("scale", get(result, "scale"));
    return true;
}

static bool receive_reply(void *socket) {
    zmq_msg_t frame;
    msgpack_unpacked reply;
    zmq_msg_init(&frame);
    msgpack_unpacked_init(&reply);
    bool came = zmq_msg_recv(&frame, socket, 0) >= 0 &&
                msgpack_unpack_next(&reply, zmq_msg_data(&frame), zmq_msg_size(&frame), NULL) > 0;
    if (!came)
        fputs("no reply\n", stderr);
    bool ok = came && print_reply(reply.data);
    msgpack_unpacked_destroy(&reply);
    zmq_msg_close(&frame);
    return ok;
}

int main(int argc, char **argv) {
    void *context = zmq_ctx_new(), *socket = zmq_socket(context, ZMQ_REQ);
    zmq_setsockopt(socket, ZMQ_RCVTIMEO, &(int){10000}, sizeof(int));
    zmq_setsockopt(socket, ZMQ_LINGER, &(int){0}, sizeof(int));
    if (zmq_connect(socket, argc > 1 ? argv[1] : "tcp://127.0.0.1:5570") != 0) {
        fprintf(stderr, "cannot connect: %s\n", zmq_strerror(zmq_errno()));
        return 1;
    }
    send_request(socket);
    bool ok = receive_reply(socket);
    zmq_close(socket);
    zmq_ctx_term(context);
    return !ok;
}
