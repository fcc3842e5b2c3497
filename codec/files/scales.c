/* Which entry holds a float8 tensor's scales, and which block each of them covers.
 *
 * Checkpoints record neither, so both are read from names and shapes. Only what is published is
 * taken. Anything else that looks like scales is refused, since the bare codes are hundreds of
 * times too large, and the caller settles it with an mc_scales_choice. */
#include "codec/base/text.h"
#include "codec/files/file_format.h"

#include <stdlib.h>

enum { TILE = 128, MX_GROUP = 32 };

/* ---- Names ---- */

/* The scales' name is the tensor's, with one ending in place of the other. A row that only appends
 * names its tensor in full, and so is surer than one that does not. */
static const struct naming {
    const char *tensor, *scales;
    mc_scaling scaling;
} namings[] = {
    {"", ".scale", MC_SCALE},                    /* meshcast */
    {"", ".scale_inv", MC_SCALE_INV},            /* meshcast */
    {"", "_scale_inv", MC_SCALE_INV},            /* transformers */
    {"", "_scale", MC_SCALE_INV},                /* compressed-tensors */
    {".weight", ".scale_weight", MC_SCALE_INV},  /* ComfyUI */
    {".weight", ".scale", MC_SCALE_INV},         /* DeepSeek-V4 */
    {".weight", ".qscale_weight", MC_SCALE_INV}, /* Mistral */
    {"_qdata", "_scale", MC_SCALE_INV},          /* torchao */
    {"._data", "._scale", MC_SCALE_INV},         /* quanto */
};

/* A name in two parts, which saves joining them. */
typedef struct {
    const char *stem;
    size_t stem_size;
    const char *ending;
} split_name;

static int compare_split_name(const void *key, const void *entry) {
    const split_name *name = key;
    const char *other = ((const mc_file_entry *)entry)->name;
    int order = strncmp(name->stem, other, name->stem_size);
    return order ? order : strcmp(name->ending, other + name->stem_size);
}

/* Finds the entry that is named with the ending `to` in place of `from`, in any shard. */
static mc_file_scales find_renamed(const mc_tensor_file *file, const char *name, const char *from,
                                   const char *to) {
    for (; file && mc_text_ends_with(name, from); file = file->next_shard) {
        split_name key = {.stem = name, .stem_size = strlen(name) - strlen(from), .ending = to};
        mc_file_entry *entry = bsearch(&key, file->entries, file->entry_count,
                                       sizeof *file->entries, compare_split_name);
        if (entry)
            return (mc_file_scales){.file = file, .entry = entry};
    }
    return (mc_file_scales){0};
}

/* Whether `scales` is a published name for the scales of a tensor that is here. */
static bool has_owner(const mc_tensor_file *file, const char *scales, bool in_full) {
    for (const struct naming *at = namings; at < namings + MC_COUNT(namings); at++)
        if (!(in_full && *at->tensor) && find_renamed(file, scales, at->scales, at->tensor).entry)
            return true;
    return false;
}

static mc_status find_published(const mc_tensor_file *file, const char *name, mc_file_scales *out,
                                mc_error *err) {
    bool is_sure = false;
    for (const struct naming *at = namings; at < namings + MC_COUNT(namings); at++) {
        mc_file_scales found = find_renamed(file, name, at->tensor, at->scales);
        if (!found.entry || (*at->tensor && (is_sure || has_owner(file, found.entry->name, true))))
            continue;
        if (out->entry)
            return mc_fail(err, MC_UNSUPPORTED,
                           "both '%.100s' and '%.100s' could be its scales; name one as "
                           "tensor.load's `scales`",
                           out->entry->name, found.entry->name);
        *out = found;
        out->scaling = at->scaling;
        is_sure = !*at->tensor;
    }
    return MC_OK;
}

static mc_status find_chosen(const mc_tensor_file *file, const char *name, mc_file_scales *out,
                             mc_error *err) {
    *out = find_renamed(file, file->choice.name, "", "");
    if (!out->entry)
        return mc_fail(err, MC_NOT_FOUND, "there is no entry '%.120s' to be its scales",
                       file->choice.name);
    out->scaling = MC_SCALE_INV;
    for (const struct naming *at = namings; at < namings + MC_COUNT(namings); at++)
        if (find_renamed(file, name, at->tensor, at->scales).entry == out->entry)
            out->scaling = at->scaling;
    return MC_OK;
}

/* Whether the two belong to one module, or `other` is `name` with more parts at either end. */
static bool is_beside(const char *other, const char *name) {
    const char *dot = strrchr(name, '.');
    size_t module = dot ? (size_t)(dot + 1 - name) : 0, size = strlen(name);
    if (strncmp(other, name, module) == 0 && !strchr(other + module, '.'))
        return true;
    if (strncmp(other, name, size) == 0)
        return strchr("._", other[size]);
    return mc_text_ends_with(other, name) && strchr("._/", other[strlen(other) - size - 1]);
}

bool mc_scales_may_belong(const char *other, const char *name) {
    bool sounds_like =
        strcasestr(other, "scal") || strstr(other, "amax") || strstr(other, "absmax");
    return sounds_like && strcmp(other, name) != 0 && is_beside(other, name);
}

/* A bias is cast without scales, whatever its module holds for the weight and the input. */
static mc_status refuse_lookalike(const mc_tensor_file *file, const char *name, mc_error *err) {
    if (mc_text_ends_with(name, ".bias"))
        return MC_OK;
    for (const mc_tensor_file *shard = file; shard; shard = shard->next_shard) {
        for (size_t i = 0; i < shard->entry_count; i++) {
            const mc_file_entry *other = &shard->entries[i];
            bool looks_like = other->tensor.dtype == MC_E8M0
                                  ? is_beside(other->name, name)
                                  : mc_scales_may_belong(other->name, name);
            if (looks_like && !has_owner(file, other->name, false))
                return mc_fail(err, MC_UNSUPPORTED,
                               "it has no scales under a known name, but '%.100s' looks like "
                               "them; give tensor.load that name as `scales`, or `scales: none`",
                               other->name);
        }
    }
    return MC_OK;
}

/* ---- Layouts ---- */

static mc_tensor without_unit_axes(const mc_tensor *tensor) {
    mc_tensor squeezed = *tensor;
    squeezed.ndim = 0;
    for (int32_t d = 0; d < tensor->ndim; d++)
        if (tensor->shape[d] != 1)
            squeezed.shape[squeezed.ndim++] = tensor->shape[d];
    return squeezed;
}

/* Whether the scales are this grid. Unit axes may be added, but may not turn it on its side. */
static bool is_grid(const mc_tensor *scales, mc_blocks grid) {
    if (scales->ndim < 2 || mc_tensor_count(scales) != grid.grid_rows * grid.grid_cols)
        return false;
    int32_t axis = scales->ndim - 1;
    while (grid.grid_cols != 1 && axis > 1 && scales->shape[axis] == 1)
        axis--;
    return scales->shape[axis] == grid.grid_cols;
}

/* Scales that follow the tensor's first axes, such as one for each expert of a stack or each filter
 * of a convolution, and perhaps its last. Those with fewer axes must fit no other way. */
static bool fit_leading_axes(const mc_tensor *tensor, const mc_tensor *scales, int64_t block[2]) {
    int32_t last = tensor->ndim - 1, shared = 0;
    if (last < 1 || scales->ndim > tensor->ndim)
        return false;
    while (shared < last && shared < scales->ndim && scales->shape[shared] == tensor->shape[shared])
        shared++;
    bool by_column = scales->ndim == tensor->ndim && scales->shape[last] == tensor->shape[last];
    if (mc_tensor_span(scales, shared, by_column ? last : scales->ndim) != 1)
        return false;
    for (int32_t d = shared; shared == scales->ndim && d <= last; d++)
        if (tensor->shape[d] == scales->shape[shared - 1])
            return false;
    block[0] = shared ? mc_tensor_span(tensor, shared, last) : 0;
    block[1] = by_column;
    /* One for each element is no layout, but some other parameter. */
    return !(by_column && shared == last);
}

/* Many blocks give the same grid, so only those that checkpoints use are recognised. */
static bool infer_block(const mc_tensor *tensor, const mc_tensor *scales, int64_t block[2]) {
    mc_blocks whole = mc_tensor_blocks(tensor);
    int64_t count = mc_tensor_count(scales);
    const struct {
        int64_t rows, cols;
        bool allowed;
    } grids[] = {
        {.rows = 1, .cols = 0, .allowed = true},
        /* In a stack of matrices, tiles start afresh with each one. */
        {.rows = TILE,
         .cols = TILE,
         .allowed = tensor->ndim <= 2 || tensor->shape[tensor->ndim - 2] % TILE == 0},
        {.rows = 1,
         .cols = MX_GROUP,
         .allowed = scales->dtype == MC_E8M0 || whole.cols % MX_GROUP == 0},
        {.rows = 1, .cols = TILE, .allowed = whole.cols % TILE == 0},
    };
    block[0] = block[1] = 0;
    if (count == 1)
        return true;
    for (size_t i = 0; i < MC_COUNT(grids); i++) {
        block[0] = grids[i].rows;
        block[1] = grids[i].cols;
        if (grids[i].allowed &&
            is_grid(scales, mc_blocks_new(whole.rows, whole.cols, block[0], block[1])))
            return true;
    }
    if (count != whole.rows || (scales->ndim > 1 && without_unit_axes(scales).ndim > 1))
        return fit_leading_axes(tensor, scales, block);
    /* [1, n] is written for rows and for columns, so a square matrix leaves it open. */
    block[0] = 1;
    block[1] = 0;
    return scales->ndim == 1 || whole.rows != whole.cols;
}

/* Halves are widened as they are read. Bytes are E8M0, from writers that lack that dtype. */
static mc_status describe_as_read(const mc_file_scales *scales, mc_tensor *out, mc_error *err) {
    const mc_tensor *stored = &scales->entry->tensor;
    if (scales->entry->unreadable)
        return mc_fail(err, MC_UNSUPPORTED, "scales '%.120s': %s", scales->entry->name,
                       scales->entry->unreadable);
    if (scales->entry->big_endian || scales->entry->column_major)
        return mc_fail(err, MC_UNSUPPORTED, "scales '%.120s' are not in C order and little-endian",
                       scales->entry->name);
    mc_dtype dtype = stored->dtype;
    if (dtype == MC_FLOAT16 || dtype == MC_BFLOAT16)
        dtype = MC_FLOAT32;
    if (dtype == MC_UINT8 && scales->scaling == MC_SCALE_INV)
        dtype = MC_E8M0;
    return mc_tensor_init(out, dtype, stored->ndim, stored->shape, err);
}

static mc_status attach(const mc_tensor_file *file, const mc_file_entry *entry,
                        const mc_file_scales *found, mc_tensor *tensor, mc_error *err) {
    mc_tensor scales;
    MC_TRY(describe_as_read(found, &scales, err));
    int64_t inferred[2];
    const int64_t *block = file->choice.block ? file->choice.block : entry->block;
    if (!block && !infer_block(tensor, &scales, inferred))
        return mc_fail(err, MC_UNSUPPORTED,
                       "%s has scales %s, whose shape does not tell their block; give it as "
                       "tensor.load's `block`, or as NAME.block in the file's metadata",
                       mc_tensor_text(tensor).text, mc_tensor_text(&found->entry->tensor).text);
    bool is_comfy =
        file->has_tiled_mx || find_renamed(file, entry->name, ".weight", ".comfy_quant").entry;
    if (is_comfy && scales.dtype == MC_E8M0 && !entry->block)
        return mc_fail(err, MC_UNSUPPORTED,
                       "ComfyUI stores MX scales in cuBLAS's tiled order, which is not read");
    scales = without_unit_axes(&scales);
    return mc_tensor_attach_scales(tensor, found->scaling, block ? block : inferred, &scales, err);
}

/* ---- Both ---- */

mc_status mc_scales_pair(const mc_tensor_file *file, const mc_file_entry *entry, mc_tensor *tensor,
                         mc_file_scales *out, mc_error *err) {
    *tensor = entry->tensor;
    *out = (mc_file_scales){0};
    if (file->choice.none || !(file->choice.name || mc_dtype_is_float8(tensor->dtype)))
        return MC_OK;
    MC_TRY(file->choice.name ? find_chosen(file, entry->name, out, err)
                             : find_published(file, entry->name, out, err));
    return out->entry ? attach(file, entry, out, tensor, err) : MC_OK;
}

mc_status mc_scales_check_absent(const mc_tensor_file *file, const mc_file_entry *entry,
                                 mc_error *err) {
    if (file->choice.block)
        return mc_fail(err, MC_BAD_ARGUMENT, "a block was given, but it has no scales");
    if (file->choice.none || !mc_dtype_is_float8(entry->tensor.dtype))
        return MC_OK;
    if (entry->block)
        return mc_fail(err, MC_UNSUPPORTED, "it has a block in the metadata, but no scales");
    return refuse_lookalike(file, entry->name, err);
}
