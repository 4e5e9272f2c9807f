// Convolution with filters of one tap, which is a plain matrix product for each image.
#pragma once

#include "kernels/convolution.h"

namespace backlit::BACKLIT_LEVEL {

// These return false, having done nothing, for any other convolution, or for small images.
template <class T>
bool correlate_one_by_one(const Convolution& how, const Volume<const T>& images,
                          const Volume<const T>& filters, const T* bias, const Volume<T>& out);
template <class T>
bool filters_grad_one_by_one(const Convolution& how, const Volume<const T>& images,
                             const Volume<const T>& grad, const Volume<T>& filters_grad);

}  // namespace backlit::BACKLIT_LEVEL
