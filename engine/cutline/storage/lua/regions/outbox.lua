-- The outbox is the stream of a region's own changes, which a relay replicates to the other regions.
-- docs/architecture.md explains how regions converge, and docs/storage.md gives the format of an entry. An
-- entry's stream id is its *position*: the number of changes up to and including it.
local shard = require("shard")
local common = require("common")

local outbox = {
  KEY = shard.key_prefix .. "regions",
  writes = {},
  writes_length = 0,
  overrides = false,
  after_images = false,
}
outbox.region, outbox.limit = cmsgpack.unpack(shard.rules.regions or "")
local stored_head, capture_until_us, stored_retention =
  unpack(redis.call("HMGET", outbox.KEY, "head", "imaging", "retention"))
-- The position and the token of the last entry before this script.
local position, previous_token = cmsgpack.unpack(stored_head or "\0\0")
-- The retention state of the submit log. See submit_log.lua.
outbox.retention = stored_retention and cmsgpack.unpack(stored_retention) or {}
local AFTER_IMAGES_KEY = shard.key_prefix .. "images"

-- While another region is being seeded from this one, an after-image of every changed record is captured. The
-- stored value is the time at which the capture expires.
if capture_until_us then
  if tonumber(capture_until_us) > common.get_time_us() then
    outbox.after_images = {}
  else
    redis.call("HDEL", outbox.KEY, "imaging")
    redis.call("UNLINK", AFTER_IMAGES_KEY)
  end
end

-- Captures a record's new value during a seed. If `period` is false, `field` and `value` are a member and a
-- score of counted_keys.lua. If it is true, they are a hash field and its value, from set_field.
function outbox.capture_after_image(period, field, value)
  local after_images = outbox.after_images
  if after_images then
    after_images[#after_images + 1], after_images[#after_images + 2], after_images[#after_images + 3] =
      period, field, value
  end
end

-- Sets a field of one of the shard's hashes that a seed copies, or deletes it if `value` is false.
function outbox.set_field(hash_name, field, value)
  if value then
    redis.call("HSET", shard.key_prefix .. hash_name, field, value)
  else
    redis.call("HDEL", shard.key_prefix .. hash_name, field)
  end
  if outbox.after_images then
    outbox.capture_after_image(true, { hash_name, field }, value)
  end
end

-- Adds a submit to the pending entry, and returns its position. `value` is the submitted score as a record.
-- `key` is false, or {second of its use, entry of idempotency.lua}.
function outbox.add_write(period, field, value, key)
  local writes, length = outbox.writes, outbox.writes_length
  writes[length + 1], writes[length + 2], writes[length + 3], writes[length + 4], outbox.writes_length =
    period, field, value, key, length + 4
  return position + outbox.writes_length / 4
end

-- Appends the pending entry and after-images to their streams. Returns the outbox's last position.
function outbox.flush_entry()
  local overrides, end_position = outbox.overrides, position + outbox.writes_length / 4
  if outbox.writes_length > 0 or overrides then
    local token = shard.sent_us or common.get_time_us()
    if overrides then
      end_position = end_position + #overrides
      require("overrides").save_version_vector()
    end
    local entry = cmsgpack.pack(true, position, previous_token, token, outbox.writes, overrides, false)
    local oldest = end_position > outbox.limit and string.format("%d", end_position - outbox.limit) or "0"
    redis.call(
      "XADD",
      shard.key_prefix .. "outbox",
      "MINID",
      "~",
      oldest,
      string.format("%d", end_position),
      "e",
      entry
    )
    redis.call("HSET", outbox.KEY, "head", cmsgpack.pack(end_position, token))
  end
  if outbox.after_images and outbox.after_images[2] then
    redis.call("XADD", AFTER_IMAGES_KEY, "*", "e", cmsgpack.pack(outbox.after_images))
  end
  return end_position
end

return outbox
