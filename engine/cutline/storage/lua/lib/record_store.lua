-- Reads and writes a player's record by encoded id, for code that is not on the hot path.
-- A tracked board keeps records in pages. An untracked board keeps only its tier's records, in one hash.
-- The request's `packed_ids` is {encoded ids, templates, suffixes}, and covers every id that a script uses.
local shard = require("shard")
local page_access = require("page_access")

local record_store = {}
local encoded_ids, templates, suffixes = unpack(shard.request.packed_ids)
local index_by_id = {}
for index, encoded_id in ipairs(encoded_ids) do
  index_by_id[encoded_id] = index
end

-- Returns the record, or false. `key` is the player's bucket.
function record_store.get_record(key, encoded_id)
  if not shard.rules.track then
    return redis.call("HGET", key, encoded_id)
  end
  local bytes, index = redis.call("GET", key), index_by_id[encoded_id]
  shard.work = shard.work + 2
  if not bytes and shard.request.reads_hashes then
    -- The caller may not migrate the bucket. storage/migrations/format_2.py has the same key names.
    local letter = #encoded_id > 64 and "l" or "r"
    return redis.call("HGET", string.sub(key, 1, -10) .. letter .. string.sub(key, -8), encoded_id)
  end
  return (page_access.find_record(bytes, templates[index], suffixes[index]))
end

-- Stores `record`, or deletes the player's record if it is false. Returns whether there was a record before.
function record_store.put_record(key, encoded_id, record)
  if not shard.rules.track and record then
    return redis.call("HSET", key, encoded_id, record) == 0
  elseif not shard.rules.track then
    return redis.call("HDEL", key, encoded_id) == 1
  end
  local bytes, index = redis.call("GET", key), index_by_id[encoded_id]
  local old_record, position = page_access.find_record(bytes, templates[index], suffixes[index])
  page_access.write_record(key, bytes, old_record, position, templates[index], suffixes[index], record)
  shard.work = shard.work + 2
  return old_record and true
end

return record_store
