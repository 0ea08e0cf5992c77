-- Assigns players to buckets by linear hashing. Each bucket covers one range of hash space and is named after
-- the range's start, so a split moves only the upper half of its players and never disturbs a scan.
-- storage/keys.py computes the same keys, because a caller must declare every key that a script uses.
local shard = require("shard")

local buckets = { HASH_SPACE = 2 ^ 52 }
local tohex = bit.tohex

-- Returns `width` and `edge`: the buckets below `edge` have been split, and are half as wide as `width`.
function buckets.get_geometry(bucket_count)
  local _, exponent = math.frexp(bucket_count)
  local width = buckets.HASH_SPACE / 2 ^ (exponent - 1)
  return width, (bucket_count - 2 ^ (exponent - 1)) * width
end

-- Returns the start and the width of the bucket that holds `hash`.
function buckets.get_range(hash, width, edge)
  if hash < edge then
    width = width / 2
  end
  return hash - hash % width, width
end

-- Returns the key of the bucket that starts at `start`. See record_store.lua for untracked boards.
function buckets.format_key(period, start)
  return period.key_prefix .. (shard.rules.track and "p" or "r") .. tohex(start / 2 ^ 20)
end

-- Returns the key of the bucket that holds `hash`.
function buckets.get_key(period, hash)
  if period.geometry_bucket_count ~= period.state.bucket_count then
    period.geometry_bucket_count, period.width, period.edge =
      period.state.bucket_count, buckets.get_geometry(period.state.bucket_count)
  end
  return buckets.format_key(period, (buckets.get_range(hash, period.width, period.edge)))
end

-- While a period migrates from an earlier format, a bucket has been converted exactly if its page exists.
-- Returns whether `key` is the page of one of the period's buckets, and is still missing. A request with
-- `reads_hashes` needs no page: see record_store.lua.
function buckets.is_unmigrated(period, key)
  local digits = string.match(key, "^p(%x%x%x%x%x%x%x%x)$", #period.key_prefix + 1)
  return digits
    and not shard.request.reads_hashes
    and buckets.get_key(period, tonumber(digits, 16) * 2 ^ 20) == key
    and redis.call("EXISTS", key) == 0
end

-- Returns whether the caller declared the bucket of each of `hashes`. It declared them for the bucket count
-- that it assumed, and also declared the buckets that the next `spare_splits` splits create.
function buckets.are_declared(period, hashes, spare_splits)
  local split_count = period.state.bucket_count - period.assumptions[2]
  if split_count >= 0 and split_count <= spare_splits then
    return true
  end
  local width, edge = buckets.get_geometry(period.assumptions[2])
  local actual_width, actual_edge = buckets.get_geometry(period.state.bucket_count)
  for _, hash in ipairs(hashes) do
    if buckets.get_range(hash, width, edge) ~= buckets.get_range(hash, actual_width, actual_edge) then
      return false
    end
  end
  return true
end

-- Returns the bucket key of each id, or false if the caller did not declare them all.
function buckets.locate_records(period, encoded_ids, spare_splits)
  local hashes, keys = {}, {}
  for i, encoded_id in ipairs(encoded_ids) do
    hashes[i] = require("member").hash_id(encoded_id)
    keys[i] = buckets.get_key(period, hashes[i])
  end
  return buckets.are_declared(period, hashes, spare_splits) and keys
end

return buckets
