-- The values of a board's dimensions, each of which has a code of two bytes. Records hold only the codes.
-- A *label* is a dimension's name, a zero byte and a value. A *segment* is the dimension's number, in one
-- byte, and the code. The first shard allocates the codes. A shard has these hashes:
--   values            the labels that its accepted writes have named. It maps each label to its segment, each
--                     segment to its label, and a dimension's byte to its count of labels.
--   reserved_values   on the first shard, in the same form: the allocated labels that are not in its `values`
--   value_owners      by segment, the token of the only caller that may free it. See free_values.lua.
local shard = require("shard")

local segment_values = {
  KEY = shard.key_prefix .. "values",
  RESERVED_KEY = shard.key_prefix .. "reserved_values",
  OWNERS_KEY = shard.key_prefix .. "value_owners",
}
local call = redis.call

function segment_values.store_label(key, label, segment)
  call("HSET", key, label, segment, segment, label)
  call("HINCRBY", key, string.sub(segment, 1, 1), 1)
  shard.work = shard.work + 5
end

function segment_values.delete_label(key, label, segment)
  local dimension = string.sub(segment, 1, 1)
  if call("HDEL", key, label, segment) > 0 and call("HINCRBY", key, dimension, -1) <= 0 then
    call("HDEL", key, dimension)
  end
  shard.work = shard.work + 5
end

-- Records that this shard's records use `labels`, which prevents them from being freed.
function segment_values.ensure_labels(labels, segments)
  for first = 1, #labels, 1000 do
    local last = math.min(#labels, first + 999)
    local found = call("HMGET", segment_values.KEY, unpack(labels, first, last))
    for i = 1, #found do
      if not found[i] then
        segment_values.store_label(segment_values.KEY, labels[first + i - 1], segments[first + i - 1])
        segment_values.delete_label(
          segment_values.RESERVED_KEY,
          labels[first + i - 1],
          segments[first + i - 1]
        )
      end
    end
    call("HDEL", segment_values.OWNERS_KEY, unpack(segments, first, last))
  end
  shard.work = shard.work + #labels * 0.6
end

local request_labels

-- Returns the label of `segment` from the request or the shard, or "" if the segment represents no value.
function segment_values.get_label(segment)
  if not request_labels then
    request_labels = {}
    for i, label in ipairs(shard.request.labels or {}) do
      request_labels[shard.request.segments_named[i]] = label
    end
  end
  return request_labels[segment] or call("HGET", segment_values.KEY, segment) or ""
end

return segment_values
